"""The functions of other libraries' compiled modules, which `install` puts in their place."""
