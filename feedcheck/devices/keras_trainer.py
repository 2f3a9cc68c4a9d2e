"""Trains the workloads' models in Keras, from random weights, with TensorFlow's collectives between ranks."""

import json
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf
from keras import layers as k

from feedcheck.devices import Batch
from feedcheck.devices.architectures import CLASSES, Conv, Layer, Pooling, alexnet, inception4
from feedcheck.devices.training import LEARNING_RATE, MOMENTUM, STEPS_AHEAD, Trainer, Training, as_array

_APPLICATIONS = {"resnet50": "ResNet50", "resnet152": "ResNet152", "vgg16": "VGG16", "inception3": "InceptionV3"}


class KerasTrainer:
    def __init__(self, training: Training, rank: int) -> None:
        self._training, self._rank = training, rank
        if training.cuda:
            gpus = tf.config.list_physical_devices("GPU")
            tf.config.set_visible_devices(gpus[rank], "GPU")
            tf.config.experimental.set_memory_growth(gpus[rank], True)
        tf.config.threading.set_intra_op_parallelism_threads(training.cpu_threads)
        if training.world > 1:
            cluster = {"worker": [f"127.0.0.1:{port}" for port in training.ports]}
            os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
            threading.Thread(target=_confine_to_loopback, args=(training.ports[rank],), daemon=True).start()
            # The strategy connects the ranks. It cannot be resized, so each point makes a group of its own within it.
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        if training.mixed:
            keras.mixed_precision.set_global_policy("mixed_float16" if training.cuda else "mixed_bfloat16")
        # Fetching a result from a GPU waits for all that has been launched by then. So each step's loss is fetched
        # at once, on a thread of its own, and that fetch ends when its own step does.
        self._fetchers = ThreadPoolExecutor(STEPS_AHEAD)
        self._under_way: deque[Future[Any]] = deque()
        try:
            self._build()
        except tf.errors.ResourceExhaustedError:
            raise training.out_of_memory() from None

    def _build(self) -> None:
        training = self._training
        keras.utils.set_random_seed(0)
        self._model = build_model(training.model, training.image_size)
        self._optimizer = keras.optimizers.SGD(LEARNING_RATE, MOMENTUM)
        if training.mixed and training.cuda:
            self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
        self._optimizer.build(self._model.trainable_variables)
        self._state = [*self._model.trainable_variables, *self._optimizer.variables]
        self._first_state = [variable.numpy() for variable in self._state]
        # Ranks differ in their data, so only the all-reduce can keep their weights equal.
        keras.utils.set_random_seed(self._rank + 1)
        self._synthetic = tf.random.normal((training.batch_size, training.image_size, training.image_size, 3))
        self._labels = tf.random.uniform((training.batch_size,), maxval=CLASSES, dtype=tf.int32)
        self._gradients = tf.function(self._compute_gradients, jit_compile=training.cuda)
        self._apply = tf.function(self._apply_gradients, jit_compile=training.cuda)

    def join(self, ranks: int) -> None:
        for variable, value in zip(self._state, self._first_state, strict=True):
            variable.assign(value)

        def train(images: Any) -> Any:
            loss, gradients = self._gradients(images)
            if ranks > 1:
                gradients = tf.raw_ops.CollectiveReduceV2(
                    input=gradients,
                    group_size=ranks,
                    group_key=1000 + ranks,
                    instance_key=1000 + ranks,
                    ordering_token=[],
                    merge_op="Add",
                    final_op="Div",
                    communication_hint="nccl" if self._training.cuda else "ring",
                )
            self._apply(gradients)
            return loss

        self._train = tf.function(train)

    def step(self, batches: Sequence[Batch], ready_s: float) -> float:
        data = batches[0].data if batches else None
        try:
            if len(self._under_way) >= STEPS_AHEAD:
                self._under_way.popleft().result()
            start_s = time.monotonic()
            loss = self._train(self._synthetic if data is None else self._images(data))
            self._under_way.append(self._begin_to_fetch(loss))
        except tf.errors.ResourceExhaustedError:
            raise self._training.out_of_memory() from None
        return start_s

    def _begin_to_fetch(self, loss: Any) -> Future[Any]:
        """Returns once the fetch has begun, so that it is not queued behind the next step."""
        begun = threading.Event()

        def fetch() -> Any:
            begun.set()
            return loss.numpy()

        fetched = self._fetchers.submit(fetch)
        begun.wait()
        return fetched

    def finish(self) -> float:
        while self._under_way:
            self._under_way.popleft().result()
        return float(sum(abs(weights.numpy()).sum(dtype="float64") for weights in self._model.trainable_variables))

    def _compute_gradients(self, images: Any) -> Any:
        """The loss, and all the gradients in one tensor, for one all-reduce."""
        with tf.GradientTape() as tape:
            logits = tf.cast(self._model(images, training=True), tf.float32)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(self._labels, logits))
            scaled = self._optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, self._model.trainable_variables)
        return loss, tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)

    def _apply_gradients(self, gradients: Any) -> None:
        variables = self._model.trainable_variables
        pieces = tf.split(gradients, [variable.shape.num_elements() for variable in variables])
        shaped = [tf.reshape(piece, variable.shape) for piece, variable in zip(pieces, variables, strict=True)]
        self._optimizer.apply(shaped, variables)

    def _images(self, data: Any) -> Any:
        images = data if tf.is_tensor(data) else tf.constant(as_array(data))
        if self._training.channels_first(tuple(images.shape)):
            images = tf.transpose(images, (0, 2, 3, 1))
        return tf.cast(images, tf.float32) if images.dtype.is_floating else tf.cast(images, tf.float32) / 64 - 2


def _confine_to_loopback(port: int) -> None:
    """TensorFlow's server listens on every interface, whatever address it is given, and trusts any caller."""
    while True:
        for fd in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if not os.readlink(f"/proc/self/fd/{fd}").startswith("socket:"):
                    continue
                listener = socket.socket(fileno=int(fd))
                try:
                    listens = listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                    if listens and listener.getsockname()[1:2] == (port,):
                        with suppress(PermissionError):  # Before Linux 5.7 this needs root.
                            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                        return
                finally:
                    listener.detach()
        time.sleep(0.005)


def try_gpu() -> None:
    """A compiled convolution takes in cuDNN, and XLA's compiler."""
    if not (gpus := tf.config.list_physical_devices("GPU")):
        raise RuntimeError("TensorFlow finds no GPU, or lacks its GPU libraries")
    tf.config.experimental.set_memory_growth(gpus[0], True)
    tf.config.set_soft_device_placement(False)
    with tf.device("/GPU:0"):
        convolve = tf.function(lambda images, filters: tf.nn.conv2d(images, filters, 1, "SAME"), jit_compile=True)
        convolve(tf.ones((2, 8, 8, 3)), tf.ones((3, 3, 3, 8))).numpy()


def open_trainer(training: Training, rank: int) -> Trainer:
    return KerasTrainer(training, rank)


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
