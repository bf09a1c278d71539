import gymnasium

HIGHWAY, HIGHWAY_STEPS = "highway_env:highway-fast-v0", 20_000


def outside_returns(act, task, episodes):
    """The check that both sides get: greedy episodes on seeds that neither has trained on."""
    with gymnasium.make(task) as env:
        for episode in range(episodes):
            (seen, _), total, over = env.reset(seed=1_000_000 + episode), 0.0, False
            while not over:
                seen, reward, terminated, truncated, _ = env.step(act(seen))
                total, over = total + float(reward), terminated or truncated
            yield total
