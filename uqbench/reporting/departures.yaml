# By a method's class: the options whose defaults are not its paper's. A table marks each row that
# has another value than `paper`, and explains the mark with `phrase`. With `auto_needs_images`, the
# value auto departs only for images and behind a frozen pretrained encoder. A run's record leaves
# out an option that is switched off, as in `paper`.
DDU:
  shrinkage: {paper: 0, phrase: shrinkage}
  normalise: {paper: false, phrase: normalised features, auto_needs_images: true}
NatPN:
  encoder: {paper: joint, phrase: a frozen encoder}
  normalise: {paper: false, phrase: normalised features, auto_needs_images: true}
  noise: {paper: 0, phrase: latent noise}
