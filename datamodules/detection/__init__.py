"""Folders of images with boxes: reading them, cutting them into tiles, and dividing those among clients."""
