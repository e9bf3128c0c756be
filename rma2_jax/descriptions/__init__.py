"""Works out a robot from its URDF."""
