"""Vectors for texts and images, from a pretrained model that the user asked for.

model.py      `EmbeddingModel`: a model's name and revision, which is all that a model file records
networks.py   finds a model on the hub or in a directory, and runs it. Only this module imports PyTorch
cache.py      keeps the vectors, so that no cell is encoded twice
"""
