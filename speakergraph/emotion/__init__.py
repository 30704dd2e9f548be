"""The emotion recogniser: its inputs, training, prediction and stored runs."""
