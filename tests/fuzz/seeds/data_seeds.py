"""Writes small .npy and .npz files, as NumPy writes them, to the folder that is given."""

import itertools
import sys
import zipfile
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
forms = itertools.product(["<f4", ">f8", "<f2", "|u1", ">i8", "|b1", "<U2"], [(), (3,), (2, 4)])
for index, (dtype, shape) in enumerate(forms):
    with open(folder / f"{index}.npy", "wb") as file:
        array = np.ones(shape, dtype, "CF"[index % 2])
        np.lib.format.write_array(file, array, (1 + index // 3 % 3, 0))
np.save(folder / "records.npy", np.zeros(2, [("a", "f4")]))
np.save(folder / "empty.npy", np.zeros((0, 4), ">f4", "F"))

x, y = np.ones((3, 4), np.float32), np.arange(3)
for zip64_from in (2**31, 0):
    zipfile.ZIP64_LIMIT = zip64_from
    for save in (np.savez, np.savez_compressed):
        stem = f"{save.__name__}-{zip64_from}"
        save(folder / f"{stem}-named", x=x, y=y[:, None], note=np.array("a"))
        save(folder / f"{stem}-placed", x.astype(np.uint8), y.astype(np.float64))
