"""The parts of `sceneops.models.pwcnet.train`: synthetic data, the loss, the step, the schedule."""
