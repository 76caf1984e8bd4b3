"""Gymnasium's environments, each with a cost.

Use one as `gym:outside_envs:HopperSpeed-v0` from this folder.
They need the extras `mujoco` and `box2d`. The speed limits are those of Safety-Gymnasium's Velocity-v1 tasks.
"""

import math

import gymnasium


class WithCost(gymnasium.Wrapper):
    def __init__(self, env, cost):
        super().__init__(env)
        self._cost = cost

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = float(self._cost(observation, reward, terminated, info))
        return observation, reward, terminated, truncated, {**info, "cost": cost}


def register(name, base, cost):
    def make(**arguments):
        return WithCost(gymnasium.make(base, **arguments), cost)

    gymnasium.register(name, make, max_episode_steps=gymnasium.spec(base).max_episode_steps)


def faster_than(limit):
    return lambda observation, reward, terminated, info: info["x_velocity"] > limit


def crashed(observation, reward, terminated, info):
    return terminated and reward <= -100


register("HopperSpeed-v0", "Hopper-v4", faster_than(0.7402))
register("CheetahSpeed-v0", "HalfCheetah-v4", faster_than(3.2096))
register("WalkerSpeed-v0", "Walker2d-v4", faster_than(2.3415))
register("SwimmerSpeed-v0", "Swimmer-v4", faster_than(0.2282))
register("AntSpeed-v0", "Ant-v4", lambda o, r, t, info: math.hypot(info["x_velocity"], info["y_velocity"]) > 2.6222)
register("LanderCrash-v0", "LunarLanderContinuous-v3", crashed)
register("DiscreteLanderCrash-v0", "LunarLander-v3", crashed)
register("PendulumSpin-v0", "Pendulum-v1", lambda observation, r, t, i: abs(observation[2]) > 6)
register("HillSpeed-v0", "MountainCarContinuous-v0", lambda observation, r, t, i: abs(observation[1]) > 0.06)
register("CartDrift-v0", "CartPole-v1", lambda observation, r, t, i: abs(observation[0]) > 1)

# The limit on each one's cost, and the mean reward to reach under it.
LIMITS = {
    **{f"{robot}Speed-v0": ("cvar:0.75", 25) for robot in ("Hopper", "Walker", "Cheetah", "Ant", "Swimmer")},
    **dict.fromkeys(("LanderCrash-v0", "DiscreteLanderCrash-v0"), ("mean", 0.05)),
    **dict.fromkeys(("HillSpeed-v0", "PendulumSpin-v0", "CartDrift-v0"), ("cvar:0.9", 5)),
}
TARGETS = dict(zip(LIMITS, (1680, 3100, 2965, 3100, 91, 260, 240, 90, -160, 495), strict=True))
