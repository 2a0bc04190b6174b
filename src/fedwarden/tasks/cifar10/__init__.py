"""CIFAR-10 images in ten classes."""
