"""Access to the machine: its environment variables and packages, its clock, files, git and network.

The plugin, the commands and the packages between them share these helpers. The modules here
import only from `core` and from each other, and they know nothing about pytest.
"""
