"""From a mesh file to a solid with mass, convex pieces and resting poses."""
