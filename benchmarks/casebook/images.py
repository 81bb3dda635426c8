"""Slow code that decodes and augments images."""

import random

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage
from torch.utils.data import DataLoader, Dataset

from benchmarks.casebook import data
from benchmarks.casebook.job import Batches, job


@job("slow_code", fix_says=r"draft|reduced size")
def camera_photos(fixed: bool) -> Batches:
    """Large JPEGs are decoded whole and then shrunk."""
    paths = data.image_files(64, 2304, 1728)

    class Photos(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
            with Image.open(paths[index]) as file:
                if fixed:
                    file.draft("RGB", (224, 224))
                image = file.convert("RGB")  # HERE
            image = image.resize((224, 224))  # HERE
            return np.array(image), index % 10

    return DataLoader(Photos(), batch_size=2, shuffle=True, num_workers=2)


@job("slow_code", fix_says=r"ahead of time|once|smaller")
def scanned_pages(fixed: bool) -> Batches:
    """Large PNGs are decoded and shrunk. PNG has no draft mode, so they must be stored small."""
    paths = data.image_files(48, *((192, 256) if fixed else (960, 1280)), "png")

    class Pages(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> np.ndarray:
            page = Image.open(paths[index]).resize((192, 256))  # HERE
            return np.array(page)

    return DataLoader(Pages(), batch_size=2)


@job("slow_code", fix_says=r"[Cc]rop")
def blur_before_crop(fixed: bool) -> Batches:
    """A whole aerial tile is augmented, and then a small patch of it is kept."""
    tiles = [data.picture(768, 768, seed) for seed in range(4)]

    def crop(image: Image.Image) -> Image.Image:
        left, top = (random.randrange(side - 128) for side in image.size)
        return image.crop((left, top, left + 128, top + 128))

    def blur(image: Image.Image) -> Image.Image:
        return image.filter(ImageFilter.GaussianBlur(random.uniform(1, 2)))  # HERE

    def jitter(image: Image.Image) -> Image.Image:
        return ImageEnhance.Color(image).enhance(random.uniform(0.6, 1.4))

    class Patches(Dataset):
        def __init__(self) -> None:
            self.transforms = [crop, jitter, blur] if fixed else [jitter, blur, crop]

        def __len__(self) -> int:
            return 144

        def __getitem__(self, index: int) -> np.ndarray:
            image = tiles[index % len(tiles)]
            for transform in self.transforms:
                image = transform(image)
            return np.array(image)

    return DataLoader(Patches(), batch_size=4, num_workers=2)


@job("slow_code")
def normalize_before_crop(fixed: bool) -> Batches:
    """Plain arithmetic on far more pixels than are kept. No library function gives it away."""
    slides = [np.array(data.picture(720, 720, seed)) for seed in range(4)]
    mean, deviation = np.array([0.49, 0.46, 0.41]), np.array([0.23, 0.22, 0.23])

    class Patches(Dataset):
        def __len__(self) -> int:
            return 144

        def __getitem__(self, index: int) -> torch.Tensor:
            pixels = slides[index % len(slides)]
            top, left = random.randrange(600), random.randrange(600)
            window = np.s_[top : top + 96, left : left + 96]
            if fixed:
                pixels, window = pixels[window], np.s_[:]
            pixels = (pixels / 255 - mean) / deviation  # HERE
            return torch.from_numpy(pixels[window].astype(np.float32))

    return DataLoader(Patches(), batch_size=4)


@job("slow_code", fix_says=r"array")
def mask_pixel_by_pixel(fixed: bool) -> Batches:
    """A mask's grey levels become classes, with one call for each pixel."""
    paths = data.image_files(128, 128, 128, "png")

    class Masks(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> np.ndarray:
            mask = Image.open(paths[index]).convert("L")
            if fixed:
                return np.asarray(mask).astype(np.int64) // 32
            classes = np.zeros((mask.height, mask.width), np.int64)
            for y in range(mask.height):
                for x in range(mask.width):
                    classes[y, x] = mask.getpixel((x, y)) // 32  # HERE
            return classes

    return DataLoader(Masks(), batch_size=4)


@job("slow_code", fix_says=r"order=1|linear")
def cubic_zoom(fixed: bool) -> Batches:
    """Scans are resampled with cubic splines, which is scipy's default."""
    scans = data.floats(4, 32, 48, 48)
    options = {"order": 1} if fixed else {}

    class Scans(Dataset):
        def __len__(self) -> int:
            return 96

        def __getitem__(self, index: int) -> np.ndarray:
            scale = random.uniform(1.0, 1.2)
            scan = ndimage.zoom(scans[index % len(scans)], scale, **options)  # HERE
            return scan[:32, :48, :48].copy()

    return DataLoader(Scans(), batch_size=2, num_workers=2)


@job("slow_code")
def keypoint_heatmaps(fixed: bool) -> Batches:
    """Each joint's Gaussian is worked out at every pixel, though it is a product of two lines."""
    paths = data.image_files(256, 192, 192)
    joints = np.random.default_rng(0).uniform(0, 192, (len(paths), 17, 2))
    rows, columns = np.mgrid[:192, :192]

    def heatmap(x: float, y: float) -> np.ndarray:
        if fixed:
            down, across = (np.exp(-((np.arange(192) - at) ** 2) / 18) for at in (y, x))
            return np.outer(down[::4], across[::4])
        squared_distance = (columns - x) ** 2 + (rows - y) ** 2  # HERE
        return np.exp(-squared_distance / 18)[::4, ::4]  # HERE

    class Poses(Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
            image = np.array(Image.open(paths[index]))
            return image, np.stack([heatmap(x, y) for x, y in joints[index]], dtype=np.float32)

    return DataLoader(Poses(), batch_size=4, num_workers=2)
