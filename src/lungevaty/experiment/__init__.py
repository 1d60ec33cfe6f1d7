"""The paper's comparison of networks and kinds of supervision."""
