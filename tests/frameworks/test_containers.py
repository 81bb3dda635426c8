"""Libraries' containers of transforms, as a tree."""

import random
import time

import albumentations
import monai.transforms
import numpy as np
import pytest
import torch
import torch_geometric
import torchvision.transforms as v1
from PIL import Image
from timm.data import create_transform
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import statsagg as sa
from support.clock import near
from support.libraries import SLOW_SECS, assert_blames, plain, slow


class Items(Dataset):
    def __init__(self, transform, apply):
        self.transform, self.apply = transform, apply

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.apply(self.transform, np.full((32, 32, 3), index, np.uint8))


class SlowAlbumentation(albumentations.ImageOnlyTransform):
    def apply(self, image, **params):
        time.sleep(SLOW_SECS)
        return image


class SlowGraph(torch_geometric.transforms.BaseTransform):
    def forward(self, data):
        time.sleep(SLOW_SECS)
        return data


def of_albumentations():
    either = albumentations.OneOf([SlowAlbumentation(p=1)], p=1)
    whole = albumentations.Compose([albumentations.HorizontalFlip(), either], seed=0)
    return Items(whole, lambda t, image: t(image=image)["image"]), "SlowAlbumentation", "OneOf"


def of_monai():
    inner = monai.transforms.Compose([slow])
    whole = monai.transforms.Compose([monai.transforms.RandFlip(0.5), inner]).set_random_state(0)
    return Items(whole, lambda t, image: t(image).as_tensor()), "slow", "Compose_2"


def of_geometric():
    transforms, graph = torch_geometric.transforms, torch_geometric.data.Data
    whole = transforms.Compose([transforms.RandomJitter(0.1), SlowGraph()])
    items = Items(whole, lambda t, image: t(graph(pos=torch.tensor(image[0]).float())).pos)
    return items, "SlowGraph", "Compose"


def of_v1():
    whole = v1.Compose([v1.ToTensor(), v1.RandomApply([v1.Compose([slow])], p=1)])
    return Items(whole, lambda t, image: t(image)), "slow", "(Compose_2)"


def of_v2():
    whole = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), v2.RandomChoice([slow])])
    return Items(whole, lambda t, image: t(image)), "slow", "RandomChoice"


def batches(make, watch):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    loader = watch(DataLoader(make()[0], 4))
    return loader, plain(loader)


@pytest.mark.usefixtures("simulated")
@pytest.mark.parametrize("make", [of_albumentations, of_monai, of_geometric, of_v1, of_v2])
def test_the_slow_part_is_named_under_its_container(make):
    (watched, seen), (_, name, container) = batches(make, sa.watch), make()
    assert seen == batches(make, iter)[1]
    report = sa.diagnose(watched.aggregator)
    assert_blames(report, name)
    rows = {row["name"]: row for row in report.to_dict()["tree"]}
    assert report.bottleneck.parent == container
    assert rows[name]["depth"] == rows[container]["depth"] + 1
    assert rows[container]["total_secs"] == near(4 * SLOW_SECS)


@pytest.mark.usefixtures("simulated")
def test_rand_augment_folds_into_a_few_rows():
    transform = create_transform(16, is_training=True, auto_augment="rand-m9")
    transform.transforms.append(slow)
    items = Items(transform, lambda t, image: t(Image.fromarray(image)))
    watched, _ = batches(lambda: [items], sa.watch)
    report = sa.diagnose(watched.aggregator)
    shown = [row for row in report.to_dict()["tree"] if not row["folded"]]
    assert len(report.stages) > 25 and len(shown) <= 6
