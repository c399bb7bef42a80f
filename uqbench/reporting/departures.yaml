# By a method's class: the options whose defaults are not its paper's. A table marks each row that
# has another value than `paper`. With `auto: images`, auto departs only for images and behind a
# frozen pretrained encoder. A run's record leaves out an option that is switched off, as in `paper`.
DDU:
  shrinkage: {paper: 0, says: shrinkage}
  normalise: {paper: false, says: normalised features, auto: images}
NatPN:
  encoder: {paper: joint, says: a frozen encoder}
  normalise: {paper: false, says: normalised features, auto: images}
  noise: {paper: 0, says: latent noise}
