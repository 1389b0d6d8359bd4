"""The detectors of torchvision (`tv`) and transformers (`hf`), in the form of `RetinaNet`.

Each takes a batch of images, and gives `(boxes, scores, labels, count)` in a fixed shape. The two
`_loading` modules build them by name, and import those libraries only then.
"""
