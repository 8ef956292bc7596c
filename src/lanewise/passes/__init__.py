"""IR to IR, and analyses. `pipeline` lists what every back end runs."""
