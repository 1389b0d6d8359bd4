"""The benchmark of whole models, as `sceneops export` writes and `sceneops-run` serves them."""
