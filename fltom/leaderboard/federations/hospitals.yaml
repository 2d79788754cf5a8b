# Heart disease in four hospitals, of which one attacks.
data: {dataset: own, label_column: 14, label_threshold: 0, proxy: 64}
model: {network: mlp, lr: 0.01, epochs: 1, batch_size: 16}
malicious: 0.25
trainer: {max_epochs: 30}
