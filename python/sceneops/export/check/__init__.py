"""Exports the bundled models, and checks each file in `sceneops-run`, alone and under load."""
