"""Small made-up data sets, each drawn from a seed."""

import numpy as np
import pandas as pd
from PIL import Image


def birds(n_rows=60):
    """Return three kinds of bird, which differ in their length and mass but not in their site."""
    generator = np.random.default_rng(0)
    kind = np.arange(n_rows) % 3
    return pd.DataFrame(
        {
            "site": generator.choice(["Île", "Côte", "Bay"], n_rows),
            "length": (40 + 9 * kind + generator.normal(size=n_rows)).round(2),
            "kind": np.array(["gull", "tern", "skua"])[kind],
            "mass": 3000 + 700 * kind + generator.integers(300, size=n_rows),
        }
    )


def saved(file, content):
    """Write a DataFrame as CSV, or a text or bytes as they are, and return the file."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False, lineterminator="\n")
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def image_classes(root, names=("dark", "light"), count=10, seed=0):
    """Write a folder of tiny images for each class, each class brighter than the last."""
    generator = np.random.default_rng(seed)
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = generator.integers(80, size=(8, 8, 3), dtype=np.uint8) + 80 * label
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def parts(n_rows=400):
    """Return parts whose grade follows from their length and depth. Their wear is noise."""
    random = np.random.default_rng(0)
    length, depth = random.normal(40, 5, n_rows).round(1), -random.normal(25, 2, n_rows).round(1)
    grade = np.where((length - 40) / 5 + (depth + 25) / 4 > 0, "good", "poor")
    wear = random.integers(9, size=n_rows)
    return pd.DataFrame({"length": length, "depth": depth, "wear": wear, "grade": grade})


def loans(n_rows, seed=0):
    """Return loans of which about one in nine is lost, which follows from age and debt."""
    random = np.random.default_rng(seed)
    age, debt = random.integers(20, 70, n_rows), random.gamma(2, 1, n_rows).round(2)
    lost = random.logistic(size=n_rows) < 1.5 * debt - 0.1 * age - 2.2
    region = random.choice(["north", "south", "east"], n_rows)
    return pd.DataFrame({"age": age, "debt": debt, "region": region, "lost": lost.astype(int)})


def houses(n_rows, seed=0):
    """Return prices that follow from the area and the town, with noise that grows with the area."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(30, 200, n_rows).round(2), random.integers(3, size=n_rows)
    price = area * random.normal(3000 + 500 * town, 200)
    return pd.DataFrame(
        {"area": area, "town": np.array(list("abc"))[town], "price": price.round(2)}
    )


def requests(n_rows, seed=0):
    """Return short messages, whose words show their intent."""
    random = np.random.default_rng(seed)
    topics = {
        "bank": ["balance", "transfer", "account", "savings", "card", "payment"],
        "food": ["pizza", "recipe", "dinner", "pasta", "oven", "salad"],
        "travel": ["flight", "hotel", "luggage", "passport", "airport", "train"],
    }
    intent = random.choice(list(topics), n_rows)
    texts = [
        f"{random.choice(['please', 'can you', 'I want to'])} check the "
        + " and the ".join(random.choice(topics[topic], 3))
        + f" on day {random.integers(1000)}"
        for topic in intent
    ]
    return pd.DataFrame({"message": texts, "intent": intent})


def points(n_rows=1000, seed=0):
    """Return the independent Gaussian columns a, b and c."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(n_rows, 3)).round(4), columns=list("abc"))


def answers(n_rows=1000, seed=0, cut=0.0):
    """Return points with a label y, which is yes where a + b and some noise exceed the cut."""
    frame, noise = points(n_rows, seed), np.random.default_rng(seed + 99).normal(size=n_rows)
    return frame.assign(y=np.where(frame.a + frame.b + noise > cut, "yes", "no"))


def letters(n_rows=2000):
    """Return rows with only 24 different inputs, so that they repeat by chance and scores tie."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {n: random.choice(list("pqrs")[: k + 2], n_rows) for k, n in enumerate("abc")}
    )
    chance = 0.2 + 0.5 * (frame.a == "p") + 0.2 * (frame.b == "q")
    return frame.assign(y=np.where(random.random(n_rows) < chance, "yes", "no"))


def walks(n_rows=1500):
    """Return inputs and a target t that wander from day to day, each by itself."""
    steps = np.random.default_rng(3).normal(size=(n_rows, 4))
    frame = pd.DataFrame(steps.cumsum(axis=0), columns=list("abct"))
    return frame.assign(date=pd.date_range("2020-01-01", periods=n_rows))
