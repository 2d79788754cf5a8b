"""Writes `data/cifar10-part.npz`: the first 14,000 training and 2,000 test images of CIFAR-10 in `data`."""

import numpy as np

arrays = {}
for split, batches, count in (("train", ["data_batch_1", "data_batch_2"], 14_000), ("test", ["test_batch"], 2_000)):
    records = np.concatenate([np.fromfile(f"data/cifar-10-batches-bin/{it}.bin", np.uint8) for it in batches])
    records = records.reshape(-1, 3073)[:count]
    arrays |= {f"x_{split}": records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), f"y_{split}": records[:, 0]}
np.savez_compressed("data/cifar10-part.npz", **arrays)
