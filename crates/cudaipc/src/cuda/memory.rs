//! The driver's three ways to share memory, each undone on drop. Dropping may wait for the GPU.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cudarc::driver::sys::{
    self, CUipcMemHandle, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUpointer_attribute,
};

use super::driver::{Driver, try_twice};
use super::{Context, DriverError};
use crate::Pointer;
use crate::background::Deferred;
use crate::os::{self, Handle, Pages, Protection};

type Result<T> = std::result::Result<T, DriverError>;

const DESCRIPTOR: CUmemAllocationHandleType = os::DRIVER_HANDLE_TYPE;

fn location(context: &Context) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: context.device().raw(),
    }
}

/// `cuMemCreate` memory, mapped in this process.
pub(crate) struct Virtual {
    context: Context,
    pub address: u64,
    pub len: usize,
    /// Unlike `cuMemFree`, unmapping does not wait for the work that uses the memory. So while this
    /// is set, dropping first waits for the whole context.
    pub may_be_in_use: AtomicBool,
}

/// Our reference to `cuMemCreate` memory. A mapping holds one of its own.
struct Physical(&'static Driver, u64);

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is released once.
        let _ = try_twice(|| unsafe { self.0.cuMemRelease(self.1) });
    }
}

impl Virtual {
    /// At least `len` bytes that we can write, and the descriptor to share them by.
    pub(crate) fn create(context: &Context, len: usize) -> Result<(Self, Handle)> {
        let entered = context.enter()?;
        let driver = entered.driver;
        let properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: DESCRIPTOR,
            location: location(context),
            win32HandleMetaData: os::driver_handle_attributes(),
            // SAFETY: zero is valid for every field, and is the default of those not named.
            ..unsafe { std::mem::zeroed() }
        };
        let (mut granularity, mut handle, mut descriptor) = (0, 0, 0);
        // SAFETY: the pointers are valid, and the exported descriptor is new, so it is ours.
        unsafe {
            driver.cuMemGetAllocationGranularity(&mut granularity, &properties, 0)?;
            let len = len.next_multiple_of(granularity.max(1));
            driver.cuMemCreate(&mut handle, len, &properties, 0)?;
            let physical = Physical(driver, handle);
            driver.cuMemExportToShareableHandle(&mut descriptor, handle, DESCRIPTOR.0, 0)?;
            let descriptor = os::from_driver(descriptor);
            let access = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            let mut mapping = Self::map(context, &physical, len, access)?;
            mapping.may_be_in_use = true.into();
            Ok((mapping, descriptor))
        }
    }

    /// Maps a peer's memory read-only.
    pub(crate) fn import(context: &Context, descriptor: &Handle, len: usize) -> Result<Self> {
        let entered = context.enter()?;
        let (mut handle, raw) = (0, os::to_driver(descriptor));
        // SAFETY: the pointer is valid for the write, and the driver checks the descriptor.
        unsafe { entered.driver.cuMemImportFromShareableHandle(&mut handle, raw, DESCRIPTOR.0) }?;
        let access = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ;
        Self::map(context, &Physical(entered.driver, handle), len, access)
    }

    /// Lets the GPU of `reader` read it too, which needs peer access if that is another one.
    pub(crate) fn let_read(&self, reader: &Context) -> Result<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ;
        let access = CUmemAccessDesc { location: location(reader), flags };
        // SAFETY: the range is this mapping.
        unsafe { self.context.enter()?.driver.cuMemSetAccess(self.address, self.len, &access, 1) }
    }

    fn map(context: &Context, of: &Physical, len: usize, flags: CUmemAccess_flags) -> Result<Self> {
        let Physical(driver, handle) = *of;
        let access = CUmemAccessDesc { location: location(context), flags };
        let mut address = 0;
        // SAFETY: the range is newly reserved, and the driver checks that the memory fills it.
        unsafe {
            driver.cuMemAddressReserve(&mut address, len, 0, 0, 0)?;
            if let Err(error) = driver.cuMemMap(address, len, 0, handle, 0) {
                let _ = driver.cuMemAddressFree(address, len);
                return Err(error);
            }
            let mapping =
                Self { context: context.clone(), address, len, may_be_in_use: false.into() };
            driver.cuMemSetAccess(address, len, &access, 1)?;
            Ok(mapping)
        }
    }
}

impl Drop for Virtual {
    fn drop(&mut self) {
        if *self.may_be_in_use.get_mut() {
            let _ = self.context.wait_until_idle();
        }
        // SAFETY: the range is ours, and no work uses it any more.
        self.context.clean_up(|driver| unsafe { driver.cuMemUnmap(self.address, self.len) });
        // SAFETY: as above.
        self.context.clean_up(|driver| unsafe { driver.cuMemAddressFree(self.address, self.len) });
    }
}

/// What `cuIpcGetMemHandle` gives.
pub(crate) type LegacyHandle = [u8; 64];

fn legacy_handle(driver: &Driver, base: u64) -> Result<LegacyHandle> {
    let mut handle = CUipcMemHandle { reserved: [0; 64] };
    // SAFETY: the pointer is valid for the write, and the driver checks the address.
    unsafe { driver.cuIpcGetMemHandle(&mut handle, base) }?;
    Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
}

/// The start and the size of the allocation around an address.
fn range(driver: &Driver, address: u64) -> Result<(u64, usize)> {
    let (mut base, mut len) = (0, 0);
    // SAFETY: the pointers are valid for the writes, and the driver checks the address.
    unsafe { driver.cuMemGetAddressRange_v2(&mut base, &mut len, address) }?;
    Ok((base, len))
}

/// `cuMemAlloc` memory of our own.
pub(crate) struct Allocation {
    context: Context,
    pub address: u64,
    pub len: usize,
}

impl Allocation {
    /// The driver packs smaller allocations into blocks of this size, and shares whole blocks.
    const BLOCK: usize = 2 << 20;

    fn new(context: &Context, len: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the context is current, and the pointer is valid for the write.
        unsafe { context.enter()?.driver.cuMemAlloc_v2(&mut address, len.max(1)) }?;
        Ok(Self { context: context.clone(), address, len })
    }

    /// At least `len` bytes, and the handle to share them by.
    pub(crate) fn create(context: &Context, len: usize) -> Result<(Self, LegacyHandle)> {
        let allocation = Self::new(context, len.next_multiple_of(Self::BLOCK))?;
        let handle = legacy_handle(context.enter()?.driver, allocation.address)?;
        Ok((allocation, handle))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and is freed once.
        self.context.clean_up(|driver| unsafe { driver.cuMemFree_v2(self.address) });
    }
}

/// GPU memory of this process alone. It takes no descriptor, and is freed in the background.
pub struct Buffer(Deferred<Allocation>);

impl Buffer {
    /// `size` bytes, whose content is undefined.
    pub fn new(context: &Context, size: usize) -> Result<Self> {
        Ok(Self(Deferred::new(Allocation::new(context, size)?, context.cleanup_queue())))
    }

    /// Its first byte.
    pub fn start(&self) -> Pointer {
        Pointer::Device(self.0.address)
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// The context that it was made in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }
}

/// GPU memory that somebody else in this process owns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ForeignAllocation {
    /// Never used twice, unlike addresses and handles.
    id: u64,
    pub address: u64,
    pub len: usize,
}

impl ForeignAllocation {
    /// The allocation that is around `address` now.
    pub(crate) fn around(context: &Context, address: u64) -> Result<Self> {
        let entered = context.enter()?;
        let mut id = 0u64;
        let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID as u32;
        // SAFETY: this attribute is 64 bits wide, and the driver checks the address.
        unsafe { entered.driver.cuPointerGetAttribute((&raw mut id).cast(), attribute, address) }?;
        let (address, len) = range(entered.driver, address)?;
        Ok(Self { id, address, len })
    }

    pub(crate) fn export(&self, context: &Context) -> Result<LegacyHandle> {
        legacy_handle(context.enter()?.driver, self.address)
    }
}

/// A peer's `cuMemAlloc` memory, opened in this process.
pub(crate) struct Opened {
    context: Context,
    pub handle: LegacyHandle,
    pub address: u64,
    pub len: usize,
}

impl Opened {
    pub(crate) fn new(context: &Context, bytes: LegacyHandle) -> Result<Self> {
        let entered = context.enter()?;
        let driver = entered.driver;
        let handle = CUipcMemHandle { reserved: bytes.map(|byte| byte as _) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut address = 0;
        // SAFETY: the pointer is valid for the write, and the driver checks the handle.
        unsafe {
            let newer = driver.cuIpcOpenMemHandle_v2(&mut address, handle, flags);
            Driver::newer_or_older(newer, || {
                driver.cuIpcOpenMemHandle(&mut address, handle, flags)
            })?;
        }
        let mut opened = Self { context: context.clone(), handle: bytes, address, len: 0 };
        let (base, len) = range(driver, address)?;
        opened.len = len - (address - base) as usize;
        Ok(opened)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: we opened this address, and close it once.
        self.context.clean_up(|driver| unsafe { driver.cuIpcCloseMemHandle(self.address) });
    }
}

/// Host pages that the GPU can reach.
pub(crate) struct Registration {
    context: Context,
    pub pages: Arc<Pages>,
    /// Where the GPU sees the pages.
    pub address: u64,
}

impl Registration {
    pub(crate) fn new(
        context: &Context,
        pages: Arc<Pages>,
        protection: Protection,
    ) -> Result<Self> {
        let entered = context.enter()?;
        let mut flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        if protection == Protection::ReadOnly {
            flags |= sys::CU_MEMHOSTREGISTER_READ_ONLY;
        }
        let start = pages.as_ptr().cast::<c_void>();
        // SAFETY: the range is one live mapping, which the registration keeps.
        unsafe {
            entered.driver.cuMemHostRegister_v2(start, pages.len(), flags)?;
            let mut this = Self { context: context.clone(), pages, address: 0 };
            entered.driver.cuMemHostGetDevicePointer_v2(&mut this.address, start, 0)?;
            Ok(this)
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let start = self.pages.as_ptr().cast();
        // SAFETY: we registered this range, and unregister it once.
        self.context.clean_up(|driver| unsafe { driver.cuMemHostUnregister(start) });
    }
}
