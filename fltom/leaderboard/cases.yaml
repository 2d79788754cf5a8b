# Each federation of `federations/`, the data that it reads, and its attacks. Each is also played with no attack.
# `--attack` adds a user's own to the first.
digits:
  data: mnist
  attacks:
    - {attack: {name: lie, noise: 0.5}}
    - {attack: fang}
    - {attack: poisonedfl}
    - {attack: ls, malicious: 0.4}
    - {attack: ls, malicious: 0.6}
    - {attack: badnets}
    - {attack: dba}
    - {attack: sig}
    - {attack: neurotoxin}
    - {attack: 3dfed}
    - {attack: hidden-backdoor}
cifar10: {data: cifar10, attacks: [{attack: ms}, {attack: badnets}]}
good-model: {data: mnist, attacks: [{attack: cerberus}]}
unequal-sites: {data: mnist, attacks: [{attack: ls}]}
sampled: {data: mnist, attacks: [{attack: ls}]}
dp-noise: {data: mnist, attacks: [{attack: ls}]}
fedadam: {data: mnist, attacks: [{attack: sign-flip}]}
regression: {data: parkinsons, attacks: [{attack: bias}]}
hospitals: {data: heart-disease, attacks: [{attack: ls}, {attack: trigger-value}]}
