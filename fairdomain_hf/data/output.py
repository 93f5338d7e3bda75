"""An old name, until its callers have moved."""

from functools import partial

from fairdomain_hf.files import write_folder

new_folder = partial(write_folder, private=True)
