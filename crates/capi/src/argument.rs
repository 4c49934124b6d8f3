//! Reading what C passes in, and handing things out. Every pointer given to these functions must be
//! null or valid for its type.
//!
//! [`read`] and [`write`] are for the structs that may grow. Each is `repr(C)`, starts with its size,
//! and is valid when zeroed. None ends in padding, where a later field would meet an older caller's
//! rubbish.

use std::any::type_name;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;
use std::{ptr, slice};

use cudaipc::cuda::Context;
use cudaipc::{Address, Error, Result};

use crate::status::guard;

/// A time-out that never passes. So does any other negative one.
pub const CUDAIPC_FOREVER: i32 = -1;

pub(crate) fn timeout(milliseconds: i32) -> Option<Duration> {
    (milliseconds > CUDAIPC_FOREVER).then(|| Duration::from_millis(milliseconds as u64))
}

/// A setting in milliseconds, for which zero means none.
pub(crate) fn limit(milliseconds: u32) -> Option<Duration> {
    (milliseconds != 0).then(|| Duration::from_millis(milliseconds.into()))
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn null(name: &str) -> Error {
    Error::Invalid(format!("{name} must not be null"))
}

/// Text up to its first NUL.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

pub(crate) unsafe fn object<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: passed on to the caller.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Error::Invalid(format!("{name} cannot have a length of {count}")))
        }
        // SAFETY: passed on to the caller.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| Error::Invalid(format!("{name} is not UTF-8")))
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: passed on to the caller.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.map(|text| utf8(text.to_bytes(), name)).transpose()
}

pub(crate) unsafe fn address(pointer: *const c_char) -> Result<Address> {
    // SAFETY: passed on to the caller.
    unsafe { text(pointer, "address") }?.map_or_else(|| Ok(Address::default()), str::parse)
}

pub(crate) unsafe fn context(handle: *mut c_void) -> Result<Option<Context>> {
    // SAFETY: the header forbids destroying a context that the library has been given.
    (!handle.is_null()).then(|| unsafe { Context::from_raw(handle, ()) }).transpose()
}

/// The sole use of an object that is for one thread at a time.
pub(crate) fn exclusive<'a, T>(object: &'a Mutex<T>, name: &str) -> Result<MutexGuard<'a, T>> {
    object.try_lock().or_else(|error| match error {
        TryLockError::Poisoned(poisoned) => Ok(poisoned.into_inner()),
        TryLockError::WouldBlock => {
            Err(Error::Invalid(format!("the {name} is in use; call it from one thread at a time")))
        }
    })
}

/// The place for a result, which holds null until there is one.
pub(crate) unsafe fn slot<'a, T>(pointer: *mut *mut T, name: &str) -> Result<&'a mut *mut T> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: passed on to the caller. It is written first, since C may not have initialized it.
    unsafe {
        pointer.write(ptr::null_mut());
        Ok(&mut *pointer)
    }
}

/// Drops what `Box::into_raw` gave, unless it is null.
pub(crate) unsafe fn free<T>(pointer: *mut T) {
    guard(|| {
        // SAFETY: passed on to the caller.
        drop((!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer) }));
        Ok(())
    });
}

fn name_of<T>() -> &'static str {
    type_name::<T>().rsplit("::").next().unwrap_or_default()
}

unsafe fn stated_size<T>(pointer: *const T) -> Result<usize> {
    // SAFETY: every version of the struct starts with its size.
    let size = *unsafe { object(pointer.cast::<usize>(), name_of::<T>()) }?;
    if !(size_of::<usize>()..=4096).contains(&size) {
        return Err(Error::Invalid(format!(
            "set size to sizeof({}); it is {size}",
            name_of::<T>()
        )));
    }
    Ok(size)
}

/// Reads a struct of any version. What the caller's lacks, or all of it if null, is zero.
pub(crate) unsafe fn read<T>(pointer: *const T) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller's struct is as long as it says, and a zeroed one is valid.
    unsafe {
        if !pointer.is_null() {
            let (from, size) = (pointer.cast::<u8>(), stated_size(pointer)?);
            let known = size.min(size_of::<T>());
            if slice::from_raw_parts(from.add(known), size - known).iter().any(|byte| *byte != 0) {
                return Err(Error::Invalid(format!(
                    "this {} sets a field that libcudaipc {} does not have; upgrade the library",
                    name_of::<T>(),
                    env!("CARGO_PKG_VERSION")
                )));
            }
            ptr::copy_nonoverlapping(from, value.as_mut_ptr().cast(), known);
        }
        Ok(value.assume_init())
    }
}

/// Fills a struct of any version, after its size. What this version lacks becomes zero.
pub(crate) unsafe fn write<T>(pointer: *mut T, value: T) -> Result<()> {
    // SAFETY: the caller's struct is as long as it says.
    unsafe {
        let (to, size) = (pointer.cast::<u8>(), stated_size(pointer)?);
        to.write_bytes(0, size);
        ptr::copy_nonoverlapping((&raw const value).cast(), to, size.min(size_of::<T>()));
        to.cast::<usize>().write(size);
    }
    Ok(())
}
