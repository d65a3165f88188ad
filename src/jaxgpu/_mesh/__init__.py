"""This package handles arrays that are split over the devices of a mesh."""
