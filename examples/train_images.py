"""Trains a small classifier on a folder of images, with one line added to watch the loader.

    python examples/train_images.py [IMAGE_DIR] --logdir runs
    tensorboard --logdir runs

IMAGE_DIR has a directory of images for each class. Without it, the script draws some shapes.
"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter

import statsagg as sa


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, image):
        for transform in self.transforms:
            image = transform(image)
        return image


class RandomBlur:
    def __call__(self, image):
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2)))


class Resize:
    def __init__(self, side):
        self.side = side

    def __call__(self, image):
        return image.resize((self.side, self.side), Image.Resampling.BILINEAR)


def random_flip(image):
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


class ImageFiles(Dataset):
    def __init__(self, root, transform):
        suffixes = (".jpg", ".jpeg", ".png")
        self.paths = sorted(p for p in root.glob("*/*") if p.suffix.lower() in suffixes)
        if not self.paths:
            raise SystemExit(f"{root} has no images in directories named after their classes")
        self.classes = sorted({path.parent.name for path in self.paths})
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        image = Image.open(path).convert("RGB")
        return self.transform(image), self.classes.index(path.parent.name)


def draw_shapes(root):
    for shape in ("ellipse", "rectangle", "line"):
        (root / shape).mkdir()
        for number in range(128):
            image = Image.new("RGB", (400, 300))
            left, top = random.randrange(200), random.randrange(100)
            colour = tuple(random.randrange(128, 256) for _ in "rgb")
            draw = getattr(ImageDraw.Draw(image), shape)
            draw((left, top, left + 190, top + 190), fill=colour, width=12)
            image.save(root / shape / f"{number}.jpg")
    return root


def train(root, logdir, epochs):
    # Blurring before resizing is the mistake that the report will point to.
    dataset = ImageFiles(root, Compose([RandomBlur(), Resize(32), random_flip, to_tensor]))
    loader = DataLoader(dataset, batch_size=16, shuffle=True, num_workers=2)
    loader = sa.watch(loader, logdir)  # The one added line.

    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(dataset.classes))),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with SummaryWriter(logdir) as writer:
        for epoch in range(epochs):
            for step, (images, labels) in enumerate(loader, epoch * len(loader) + 1):
                loss = nn.functional.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                writer.add_scalar("loss", loss.item(), step)
            print(f"epoch {epoch + 1}: loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image_dir", nargs="?", type=Path)
    parser.add_argument("--logdir", default="runs")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        train(options.image_dir or draw_shapes(Path(scratch)), options.logdir, options.epochs)
    print(f"Now try `statsagg report {options.logdir}` or `tensorboard --logdir {options.logdir}`.")
