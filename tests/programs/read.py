"""RapidOCR, as its makers wrote it, on a drawn page: python read.py onnxruntime|openvino [rgb]"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import EngineType, RapidOCR

engine, *mistakes = sys.argv[1:]
page = Image.new("RGB", (420, 160), (250, 240, 210))
for row, (text, colour) in enumerate([("Two programs", (160, 20, 20)), ("one answer 42", (20, 40, 150))]):
    ImageDraw.Draw(page).text((20, 20 + 65 * row), text, colour, ImageFont.load_default(44))
pixels = np.array(page)
reader = RapidOCR(params={f"{part}.engine_type": EngineType(engine) for part in ("Det", "Cls", "Rec")})
print(reader(pixels if "rgb" in mistakes else pixels[..., ::-1].copy()).txts)
