"""The plain ``nn.Module`` layers that the models share."""
