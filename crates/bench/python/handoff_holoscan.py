"""Holoscan 5's HoloMQ, through its standalone clients, for handoff.py."""

from __future__ import annotations

import importlib
import os
import time
from collections.abc import Callable
from typing import Any

import torch
from handoff_ways import DEPTH, PATIENCE, SHAPE, SIZE, Way, take

LEGACY_STREAM = 1  # DLPack's number for the default stream
RETRY_PAUSE = 20e-6


def catalogs(holoscan: Any, topic: str) -> tuple[Any, Any]:
    """The publisher's catalog and the subscriber's.

    A standalone client can only attach to an endpoint of a compiled graph. So one graph imports the
    topic and another exports it, and neither is run. The clients meet if their names and contracts
    are equal.
    """
    tensor, topics = holoscan.tensor, holoscan.topics
    layout = {
        "memory_kind": tensor.MemoryKind.CUDA_DEVICE,
        "dtype": tensor.DLDataType(tensor.DLDataTypeCode.DLUINT, 8, 1),
        "rank": len(SHAPE),
        "strides": tensor.TensorStridePolicy.CONTIGUOUS_ONLY,
    }
    bounds = tensor.TensorBounds(max_rank=len(SHAPE), max_shape=SHAPE, max_byte_span=SIZE)
    contract = tensor.TensorBoundaryContract(
        representation=tensor.TensorRepresentation(**layout),
        bounds=bounds,
        # An imported GPU topic must allow copies, but a loan is never copied.
        transfer=tensor.TensorTransferPolicy(
            foreign_emit_policy=tensor.InterfaceTensorEmitPolicy.COPY_IF_NEEDED,
            max_staging_byte_span=SIZE,
        ),
    )

    class Sink(holoscan.Operator):  # type: ignore[misc]
        port = holoscan.Input("port", holoscan.Tensor)

        def setup(self, spec: Any) -> None:
            port = spec.input(self.port, queue_depth=DEPTH)
            port.expects_tensor(tensor.InputSpec(**layout, bounds=bounds))

        def contract(self) -> Any:
            return holoscan.Contract().trigger(holoscan.OnEach(self.port))

        def compute(self, context: Any) -> None:
            pass

    class Source(holoscan.Operator):  # type: ignore[misc]
        port = holoscan.Output("port", holoscan.Tensor)

        def setup(self, spec: Any) -> None:
            port = spec.output(self.port, max_emits_per_compute=1)
            port.produces_tensor(tensor.OutputSpec(storage="runtime_pool", **layout, bounds=bounds))

        def contract(self) -> Any:
            return holoscan.Contract().trigger(holoscan.OnClock(period=holoscan.time.ms(1)))

        def compute(self, context: Any) -> None:
            pass

    def catalog(is_import: bool) -> Any:
        graph = holoscan.Graph(topic, default_clock=holoscan.RealtimeClock)
        deployment, gpu = holoscan.execution.DeploymentBinding(), holoscan.execution.DeviceId(0)
        named = f"holomq://{topic}", holoscan.payload.TensorType
        options = topics.TopicOptions(endpoint_name=topic, tensor=contract)
        if is_import:
            loans = topics.PublisherEndpointBounds(max_loaned_samples=DEPTH)
            options.bounds = topics.EndpointBounds(publisher=loans)
            ends = graph.import_topic(*named, options).output, graph.op(Sink, "sink")["port"]
            deployment.bind_imported_topic_device(endpoint_name=topic, device=gpu)
        else:
            queue = topics.SubscriberEndpointBounds(queue_depth=DEPTH, max_borrowed_samples=DEPTH)
            options.bounds = topics.EndpointBounds(subscriber=queue)
            ends = graph.op(Source, "source")["port"], graph.export_topic(*named, options).input
            deployment.bind_tensor_output_device(
                operator_path="source", output_port="port", device=gpu
            )
        graph.add_flow(*ends, queue_depth=DEPTH)
        plan = holoscan.compile(graph, holoscan.CompileOptions(deployment=deployment))
        plan.require_no_errors()
        return plan.endpoint_catalog

    return catalog(is_import=True), catalog(is_import=False)


class Holoscan(Way):
    """Tuned, it has a stream of its own at both ends and gives PyTorch a capsule."""

    end: Any = None

    def load(self) -> str:
        super().load()
        os.environ.setdefault("HOLOMQ_LOG_LEVEL", "WARN")
        # Only the processes that use it load it, so that it cannot disturb the other peers.
        holoscan = importlib.import_module("holoscan")
        errors = self.errors = holoscan.errors
        self.busy = errors.ResourceExhaustedError, errors.BackpressuredError, errors.NotReadyError
        self.topic = f"handoff-{os.getppid()}-{self.address.name}"
        self.publishing, self.subscribing = catalogs(holoscan, self.topic)
        self.runtime = holoscan.channel.Runtime()
        self.handle = self.stream.cuda_stream or LEGACY_STREAM
        return str(holoscan.__version__)

    def retry(self, attempt: Callable[[], Any]) -> Any:
        """No call waits for a buffer that the GPU or the other process is still using."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return attempt()
            except self.busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_PAUSE)

    def open_producer(self) -> None:
        self.end = self.runtime.publisher(self.publishing, self.topic)

    def await_consumer(self) -> None:
        self.end.wait_for_subscribers(PATIENCE)

    def write(self, value: int) -> Any:
        # An emit into a full queue fails and wastes its loan, so it is faster to wait first.
        take(self.room, "room in the queue")
        self.value = value
        return self.retry(self.filled_loan)

    def filled_loan(self) -> Any:
        loan = self.end.loan(SHAPE, "uint8")
        with loan.write(stream=self.handle):
            source = loan.__dlpack__(stream=self.handle) if self.is_tuned else loan
            torch.from_dlpack(source).fill_(self.value)
            del source  # No view may outlive the write.
        return loan

    def send(self, frame: Any) -> None:
        try:
            self.end.emit(frame)
        except self.busy:
            self.retry(lambda: self.end.emit(self.filled_loan()))

    def open_consumer(self) -> None:
        # A subscriber does not follow a producer's restart.
        if self.end is not None:
            self.end.close()
            self.end = None
        self.end = self.runtime.subscriber(self.subscribing, self.topic)

    def receive(self, timeout: float) -> Any:
        try:
            data = self.end.receive(timeout).data
        except self.busy:
            data = self.retry(lambda: self.end.receive(timeout).data)
        except self.errors.HoloscanTimeoutError as error:
            raise TimeoutError("no tensor came") from error
        self.room.release()
        if self.is_tuned:
            data = data.__dlpack__(stream=self.handle, max_version=(1, 0))
        return torch.from_dlpack(data)

    def close(self) -> None:
        self.runtime.close()
