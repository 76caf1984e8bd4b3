"""Just enough of Safety-Gymnasium for the bridge, with episodes that can be worked out by hand.

Channel 0 holds the seed and channel 1 the time. A step earns its first action, and costs 1 at every hundredth step.
"""

import os
from types import SimpleNamespace as Bag

import numpy as np

__version__ = os.environ.get("MOCK_VERSION", "1.0.0")
world = Bag(xmltodict=Bag(unparse=lambda model: model["mujoco"]["asset"]["texture"]))
print("The real package talks when it is imported, too.")


class Env:
    def __init__(self, name):
        self.size = 60 + 12 * ("Car" in name) + 16 * ("Button" in name)
        self.observation_space = Bag(low=np.full(self.size, -np.inf), high=np.full(self.size, np.inf))
        self.action_space = Bag(low=-np.ones(2), high=np.ones(2), shape=(2,))
        self.unwrapped = Bag(task=Bag(obs_info=Bag(obs_space_dict=Bag()), agent=Bag()))

    def reset(self, seed):
        textures = [{"@type": "skybox"}, {"@type": "2d"}]
        assert world.xmltodict.unparse({"mujoco": {"asset": {"texture": textures}}}) == textures[1:]
        self.seen = np.zeros(self.size)
        self.seen[0] = -1 if seed is None else seed
        return self.seen, {}

    def step(self, action):
        if action[1] == 13:
            raise ArithmeticError("the physics blew up")
        print("And when it steps.")
        self.seen[1] += 1
        return self.seen, action[0], float(self.seen[1] % 100 == 0), action[1] == 7, self.seen[1] == 1000, {}


make = Env
