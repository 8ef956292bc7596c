"""`cupy.cuda`: one device, whose work has ended by the time each call returns."""
