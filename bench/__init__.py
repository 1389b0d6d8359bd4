"""Times sceneops beside its peers and judges it against its targets: `python -m bench --help`."""
