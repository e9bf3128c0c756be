"""From a user's folder, or a public set, to the objects that it holds."""
