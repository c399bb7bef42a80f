"""What a user would write: DINOv2 from timm, and a logistic regression on its features.

It learns from the class folders in photos/train, and writes its probabilities for those in
photos/test to script.csv.
"""

import pandas as pd
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

encoder = timm.create_model(
    "vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=0, img_size=224
).eval()
settings = timm.data.resolve_model_data_config(encoder) | {"input_size": (3, 224, 224)}
transform = timm.data.create_transform(**settings)


@torch.inference_mode()
def features(folder: ImageFolder) -> torch.Tensor:
    return torch.cat([encoder(images) for images, _ in DataLoader(folder, batch_size=16)])


train, test = ImageFolder("photos/train", transform), ImageFolder("photos/test", transform)
head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=1000))
head.fit(features(train), train.targets)
files = [file for file, _ in test.samples]
pd.DataFrame(head.predict_proba(features(test)), files, train.classes).to_csv("script.csv")
