_target_: uqbench.backbones.Text
# Any sentence-transformers or Hugging Face encoder, a folder that holds one, or tfidf. Without the
# extra "text", the default is tfidf.
name: sentence-transformers/all-MiniLM-L6-v2
max_tokens: null  # longer texts are cut; null is what the model was trained with
depth: 0  # hidden layers on the embedding
width: 256
