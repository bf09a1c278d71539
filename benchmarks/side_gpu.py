"""Updates a second of the Nature network on the default device, with no env.

The job names a side: dqnx's learner, or a plain PyTorch DQN update.
"""

import copy
import json
import sys
import time

BATCH, ACTIONS, HELD, BLOCK = 32, 6, 4096, 16


def dqnx_block():
    import jax
    import numpy as np
    from gymnasium import spaces

    import dqnx

    screens = spaces.Box(0, 255, (84, 84), np.uint8)
    settings = {"buffer_size": HELD, "learning_starts": 1, "train_freq": 1, "gradient_steps": BLOCK}
    learner = dqnx.Learner(
        screens, spaces.Discrete(ACTIONS), preset="vanilla", frame_stack=4, **settings
    )
    screen = screens.sample()
    return (
        jax.devices()[0].device_kind,
        lambda: learner.observe(screen, 0, 1, screen, False),
        lambda: learner.agent,
    )


def torch_block():
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"
    online = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        nn.Linear(512, ACTIONS),
    ).to(device)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-4)
    stacks = torch.randint(256, (HELD + 1, 4, 84, 84), dtype=torch.uint8, device=device)

    def block():
        for _ in range(BLOCK):
            steps = torch.randint(HELD, (BATCH,), device=device)
            with torch.no_grad():
                labels = 1 + 0.99 * target(stacks[steps + 1] / 255).amax(1)
            q = online(stacks[steps] / 255).gather(1, steps[:, None] % ACTIONS)[:, 0]
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(q, labels).backward()
            nn.utils.clip_grad_norm_(online.parameters(), 10)
            optimizer.step()

    name = torch.cuda.get_device_name() if device == "cuda" else device
    return name, block, lambda: online[-1].bias.sum().item()


job = json.loads(sys.argv[1])
device, block, wait = {"dqnx": dqnx_block, "torch": torch_block}[job["side"]]()
block()
wait()
updates, started = 0, time.perf_counter()
while time.perf_counter() - started < job["seconds"]:
    block()
    updates += BLOCK
wait()
print(json.dumps({"device": device, "rate": updates / (time.perf_counter() - started)}))
