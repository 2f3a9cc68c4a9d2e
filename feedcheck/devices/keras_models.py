"""The workloads' models in Keras, with random weights."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers as k

from feedcheck.devices.architectures import CLASSES, Conv, Layer, Pooling, alexnet, inception4

_APPLICATIONS = {"resnet50": "ResNet50", "resnet152": "ResNet152", "vgg16": "VGG16", "inception3": "InceptionV3"}


def build_model(name: str, image_size: int) -> Any:
    shape = (image_size, image_size, 3)
    if name in _APPLICATIONS:
        application = getattr(keras.applications, _APPLICATIONS[name])
        return application(weights=None, input_shape=shape, classes=CLASSES, classifier_activation=None)
    images = keras.Input(shape)
    if name == "alexnet":
        features = k.Flatten()(_apply(alexnet(), images))
        for _ in range(2):
            features = k.Dense(4096, activation="relu")(k.Dropout(0.5)(features))
    else:
        features = k.Dropout(0.2)(k.GlobalAveragePooling2D()(_apply(inception4(), images)))
    return keras.Model(images, k.Dense(CLASSES)(features))


def _apply(layers: Sequence[Layer], x: Any) -> Any:
    for layer in layers:
        if isinstance(layer, Conv):
            padding = "same" if layer.same else "valid"
            x = k.Conv2D(layer.filters, layer.kernel, layer.stride, padding, use_bias=layer.plain)(x)
            x = k.ReLU()(x if layer.plain else k.BatchNormalization()(x))
        elif isinstance(layer, Pooling):
            x = k.MaxPooling2D(3, 2)(x) if layer.kind == "max" else k.AveragePooling2D(3, 1, "same")(x)
        else:
            x = k.Concatenate()([_apply(branch, x) for branch in layer.branches])
    return x
