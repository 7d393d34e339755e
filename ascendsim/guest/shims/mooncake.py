"""These are the virtual `mooncake.engine` and `mooncake.store`. The coordinator holds the state."""

import os
from collections.abc import Sequence
from typing import Any

from ascendsim.events import FabricMemoryRefused
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations, mooncake_ports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.npu.races import transfers
from ascendsim.guest.shims.failing_calls import fallible
from ascendsim.guest.shims.fake_modules import ints, packed, publish, record_move, spans, unmodelled, use_pool
from ascendsim.guest.shims.mooncake_transport import store_asks_for_fabric, transport
from ascendsim.guest.shims.mooncake_versions import has, with_calls_of_the_version
from ascendsim.history import EngineOpened, MemoryRegistered
from ascendsim.protocol import services

_INVALID = -600

_REST_OF_ENGINE = """
    initialize_ext allocate_managed_buffer free_managed_buffer write_bytes_to_buffer read_bytes_from_buffer
    get_first_buffer_address transfer_submit_write transfer_check_status batch_transfer_async_read
    batch_transfer_async_write get_batch_transfer_status get_notifies
"""


def _reserve_ports() -> None:
    from ascendsim.guest.torch_backend import torch_api

    mooncake_ports.announce(torch_api.physical_device())


@with_calls_of_the_version("engine_calls")
@fallible()
class TransferEngine(unmodelled("TransferEngine", _REST_OF_ENGINE)):  # type: ignore[misc]
    """This stands in for Mooncake's transfer engine. The coordinator moves the data between the processes."""

    _port: int | None = None

    def initialize(self, local_hostname: str, metadata_server: str, protocol: str, device_name: str) -> int:
        if metadata_server != "P2PHANDSHAKE":
            unsupported("a Mooncake metadata server other than P2PHANDSHAKE")
        self._port = loop.call(services.Engines.open, local_hostname, transport(protocol, of_store=False))
        loop.record(EngineOpened(loop.now_ns, this_process().spec.instance, this_process().spec.name, self._port))
        _reserve_ports()
        return 0

    def disconnect_all_peers(self) -> int:
        return loop.call(services.Engines.disconnect, self.get_rpc_port())

    def get_rpc_port(self) -> int:
        if self._port is None:
            raise emulated(
                RuntimeError("the transfer engine is used before initialize(), where the real one segfaults")
            )
        return self._port

    def get_engine(self) -> "TransferEngine":
        return self

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        spec = this_process().spec
        loop.record(MemoryRegistered(loop.now_ns, spec.instance, spec.name, locations.stack()))
        return loop.call(services.Engines.register, self.get_rpc_port(), int(buffer_addr), int(capacity))

    def unregister_memory(self, buffer_addr: int) -> int:
        return loop.call(services.Engines.unregister, self.get_rpc_port(), int(buffer_addr))

    def batch_register_memory(self, buffer_addresses: Sequence[int], capacities: Sequence[int]) -> int:
        return min(map(self.register_memory, buffer_addresses, capacities), default=0)

    def batch_unregister_memory(self, buffer_addresses: Sequence[int]) -> int:
        return min(map(self.unregister_memory, buffer_addresses), default=0)

    def batch_transfer_sync_read(self, session: str, local: Any, remote: Any, lengths: Any) -> int:
        return self._transfer(session, False, ints(local), ints(remote), ints(lengths))

    def batch_transfer_sync_write(self, session: str, local: Any, remote: Any, lengths: Any) -> int:
        return self._transfer(session, True, ints(local), ints(remote), ints(lengths))

    def batch_transfer_sync_read_arrays(self, session: str, local: Any, remote: Any, lengths: Any) -> int:
        return self.batch_transfer_sync_read(session, local, remote, lengths)

    def batch_transfer_sync_write_arrays(self, session: str, local: Any, remote: Any, lengths: Any) -> int:
        return self.batch_transfer_sync_write(session, local, remote, lengths)

    def _transfer(self, session: str, writes: bool, local: list[int], remote: list[int], lengths: list[int]) -> int:
        if len(local) == len(remote) == len(lengths):
            own, peers = spans(local, lengths), spans(remote, lengths)
            port = str(session).rpartition(":")[2]
            record_move(
                "push" if writes else "pull", own, peer_port=int(port) if port.isdecimal() else 0, peers=packed(peers)
            )
            if launched := transfers.begin("transfer", "a transfer", own, writes=not writes):
                loop.post(services.Engines.announce, session, launched, peers, writes)
        return loop.call(services.Engines.transfer, self._port or 0, session, writes, local, remote, lengths)

    def transfer_sync_read(self, session: str, local: int, remote: int, length: int) -> int:
        return self.batch_transfer_sync_read(session, [local], [remote], [length])

    def transfer_sync_write(self, session: str, local: int, remote: int, length: int) -> int:
        return self.batch_transfer_sync_write(session, [local], [remote], [length])


class ReplicateConfig:
    """This holds Mooncake's settings for a put. Only a client's preference for its own segment is modelled."""

    replica_num = 1
    with_soft_pin = prefer_alloc_in_same_node = False
    preferred_segment = ""


_REST_OF_STORE = """
    put get put_batch get_batch put_from get_into get_size get_buffer put_tensor get_tensor batch_get_replica_desc
"""


@with_calls_of_the_version("store_calls")
@fallible()
class MooncakeDistributedStore(unmodelled("MooncakeDistributedStore", _REST_OF_STORE)):  # type: ignore[misc]
    """This stands in for a client of the Mooncake store. The coordinator holds the pool and its objects."""

    _master: str | None = None
    _tenant = _hostname = ""
    _port: int | None = None  # Its transfer engine has this one. A client that only looks keys up has none.

    def setup(
        self,
        local_hostname: str | dict[str, Any],
        metadata_server: str = "",
        global_segment_size: int = 16 << 20,
        local_buffer_size: int = 16 << 20,
        protocol: str = "tcp",
        rdma_devices: str = "",
        master_server_addr: str = "127.0.0.1:50051",
        engine: TransferEngine | None = None,
        enable_ssd_offload: bool = False,
        ssd_offload_path: str = "",
        tenant_id: str = "default",
        **others: Any,
    ) -> int:
        if isinstance(local_hostname, dict):
            return self._setup_from(local_hostname)
        if str(enable_ssd_offload).lower() == "true":
            note("Mooncake's SSD tier is not modelled, so what the pool evicts is lost.")
        if others:
            note(f"These arguments of Mooncake's store change nothing here: {', '.join(others)}.")
        if engine is None and store_asks_for_fabric(protocol) and run_spec().device.generation == "A2":
            process = this_process()
            process.emit(
                FabricMemoryRefused, instance=process.spec.instance, value=os.environ["ASCEND_ENABLE_USE_FABRIC_MEM"]
            )
            return _INVALID
        self._master, self._hostname = master_server_addr, local_hostname
        self._tenant = "" if tenant_id == "default" else f"{tenant_id}\0"
        if protocol == "rpc_only":
            self._port = None
        elif engine:
            self._port = engine._port
        else:
            self._port = loop.call(services.Engines.open, local_hostname, transport(protocol, of_store=True))
        loop.call(services.Store.join, master_server_addr, int(global_segment_size))
        return 0

    def _setup_from(self, config: dict[str, Any]) -> int:
        """Set up from a dictionary. Mooncake does not read the keys that its version does not know."""
        return self.setup(**{key: value for key, value in config.items() if has("setup_arguments", key)})

    @property
    def _only_looks_up(self) -> bool:
        return self._port is None and bool(self._master)

    def get_hostname(self) -> str:
        return self._hostname

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        return (
            _INVALID
            if self._port and loop.call(services.Engines.register, self._port, int(buffer_ptr), int(size))
            else 0
        )

    def unregister_buffer(self, buffer_ptr: int) -> int:
        return _INVALID if self._port and loop.call(services.Engines.unregister, self._port, int(buffer_ptr)) else 0

    def batch_is_exist(self, keys: Sequence[str]) -> list[int]:
        return loop.call(services.Store.exists, self._pool(), self._own(keys))

    def is_exist(self, key: str) -> int:
        return self.batch_is_exist([key])[0]

    def batch_put_from_multi_buffers(
        self, keys: Sequence[str], all_buffer_ptrs: Any, all_sizes: Any, config: ReplicateConfig | None = None
    ) -> list[int]:
        if self._only_looks_up:
            raise emulated(RuntimeError("a put on an rpc_only client, where the real store segfaults"))
        return self._put(keys, all_buffer_ptrs, all_sizes, self._prefers_own_segment(config))

    def batch_get_into_multi_buffers(
        self, keys: Sequence[str], all_buffer_ptrs: Any, all_sizes: Any, prefer_alloc_in_same_node: bool = False
    ) -> list[int]:
        return [_INVALID] * len(keys) if self._only_looks_up else self._get(keys, all_buffer_ptrs, all_sizes)

    def batch_put_from(self, keys: Sequence[str], buffer_ptrs: Any, sizes: Any, config: Any = None) -> list[int]:
        buffers = [[ptr] for ptr in buffer_ptrs]
        return self.batch_put_from_multi_buffers(keys, buffers, [[size] for size in sizes], config)

    def batch_get_into(self, keys: Sequence[str], buffer_ptrs: Any, sizes: Any) -> list[int]:
        return self.batch_get_into_multi_buffers(keys, [[ptr] for ptr in buffer_ptrs], [[size] for size in sizes])

    def batch_put_session_start(self, keys: Sequence[str], sizes: Any, config: Any = None) -> list[int]:
        return loop.call(
            services.Store.start_put, self._pool(), self._own(keys), ints(sizes), self._prefers_own_segment(config)
        )

    def batch_put_from_multi_buffer_ranges(
        self, keys: Sequence[str], buffers: Any, sizes: Any, offsets: Any
    ) -> list[int]:
        use_pool(keys, map(spans, buffers, sizes), loads=False)
        return loop.call(
            services.Store.put_ranges,
            self._pool(),
            self._own(keys),
            list(map(_ranges, buffers, sizes, offsets)),
            self._port,
        )

    def batch_put_session_end(self, keys: Sequence[str]) -> list[int]:
        return loop.call(services.Store.end_put, self._pool(), self._own(keys), True)

    def batch_put_session_revoke(self, keys: Sequence[str]) -> list[int]:
        return loop.call(services.Store.end_put, self._pool(), self._own(keys), False)

    def batch_get_session_start(self, keys: Sequence[str]) -> list[int]:
        return loop.call(services.Store.start_get, self._pool(), self._own(keys))

    def batch_get_into_multi_buffer_ranges(
        self, keys: Sequence[str], buffers: Any, sizes: Any, offsets: Any
    ) -> list[int]:
        use_pool(keys, map(spans, buffers, sizes), loads=True)
        return loop.call(
            services.Store.get_ranges,
            self._pool(),
            self._own(keys),
            list(map(_ranges, buffers, sizes, offsets)),
            self._port,
        )

    def batch_get_session_end(self, keys: Sequence[str]) -> int:
        return loop.call(services.Store.end_get, self._pool(), self._own(keys))

    def remove(self, key: str, force: bool = False) -> int:
        return loop.call(services.Store.remove, self._pool(), self._own([key])[0], force)

    def remove_all(self, force: bool = False) -> int:
        return loop.call(services.Store.remove_all, self._pool(), force)

    def close(self) -> int:
        self._master = None
        return 0

    def _prefers_own_segment(self, config: ReplicateConfig | None) -> bool:
        return config is not None and config.preferred_segment == self._hostname

    def _put(self, keys: Sequence[str], addresses: Any, sizes: Any, prefers_own_segment: bool) -> list[int]:
        if not _agree(keys, addresses, sizes):
            return [_INVALID] * len(keys)
        buffers = list(map(spans, addresses, sizes))
        use_pool(keys, buffers, loads=False)
        return loop.call(services.Store.put, self._pool(), self._own(keys), buffers, self._port, prefers_own_segment)

    def _get(self, keys: Sequence[str], addresses: Any, sizes: Any) -> list[int]:
        if not _agree(keys, addresses, sizes):
            return [_INVALID] * len(keys)
        buffers = list(map(spans, addresses, sizes))
        use_pool(keys, buffers, loads=True)
        return loop.call(services.Store.get, self._pool(), self._own(keys), buffers, self._port)

    def _own(self, keys: Sequence[str]) -> list[str]:
        return [f"{self._tenant}{key}" if key else key for key in keys]

    def _pool(self) -> str:
        """Return the address of the pool's master."""
        if self._master is None:
            problem = "the store is used before setup() or after close(), where the real one segfaults"
            raise emulated(RuntimeError(problem))
        return self._master


def _agree(keys: Sequence[str], addresses: Any, sizes: Any) -> bool:
    """Return whether each key has buffers, and each buffer a size."""
    return len(keys) == len(addresses) and list(map(len, addresses)) == list(map(len, sizes))


def _ranges(addresses: Any, sizes: Any, offsets: Any) -> list[Any]:
    return list(zip(ints(offsets), spans(addresses, sizes), strict=True))


def install() -> None:
    store = {"MooncakeDistributedStore": MooncakeDistributedStore, "ReplicateConfig": ReplicateConfig}
    publish({"mooncake": {}, "mooncake.engine": {"TransferEngine": TransferEngine}, "mooncake.store": store})
