"""Exports the bundled models, and checks each file in `sceneops-run` under load."""
