"""Rehearses four hospitals. Usage: rehearse_hospitals.py FOLDER, which holds UCI's `processed.*.data` files."""

import sys
from pathlib import Path

import pandas as pd
import torch

import fltom

files = sorted(Path(sys.argv[1]).glob("processed.*.data"))
table = pd.concat({file.name.split(".")[1]: pd.read_csv(file, header=None, na_values="?") for file in files})
table = table.sample(frac=1, random_state=0)
features = table.iloc[:, :10]
x = torch.tensor(((features - features.mean()) / features.std()).fillna(0).to_numpy("float32"))
y = torch.tensor((table[13] > 0).to_numpy("int64"))
proxy, names = x[:64], table.index.get_level_values(0)[64:]
sites = {name: (x[64:][names == name], y[64:][names == name]) for name in sorted(set(names))}


def train(model, inputs, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for rows in torch.randperm(len(labels)).split(16):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()


def accuracy(model, inputs, labels):
    return (model(inputs).argmax(1) == labels).float().mean()


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(10, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
print(fltom.rehearse(model, sites, proxy, train, accuracy, rounds=20))
