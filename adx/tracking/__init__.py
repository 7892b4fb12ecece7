"""Replicate run directories to MLflow. Results that the store lacks can be logged again."""
