//! Tries what we rely on Windows itself for.

use std::fs::OpenOptions;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::ERROR_ACCESS_DENIED;
use windows_sys::Win32::Security::{
    CreateRestrictedToken, ImpersonateLoggedOnUser, RevertToSelf, SID_AND_ATTRIBUTES,
    TOKEN_DUPLICATE, TOKEN_IMPERSONATE, TOKEN_QUERY,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::clock::now;
use super::handle::{checked, code, opened};
use super::listener::Listener;
use super::pages::{Pages, whole_pages};
use super::users::User;
use super::wait::wait;
use crate::os::{Protection, new_token};
use crate::{Access, Address, Error, Result};

/// A name for each check, and whether it has passed with what was seen.
pub fn system_checks() -> Vec<(&'static str, Result<(bool, String)>)> {
    vec![("pipe access", pipe_access()), ("read-only", read_only()), ("timers", timers())]
}

/// Opens a pipe of our own with all that this process is entitled to, but for being its user.
fn pipe_access() -> Result<(bool, String)> {
    let address: Address = format!("@doctor-{}", new_token()).parse()?;
    let (_listener, user) = (Listener::bind(&address, &Access::default())?, User::this()?);
    let open = || as_another_user(user, || OpenOptions::new().read(true).open(address.pipe()));
    let outcome = std::thread::scope(|it| it.spawn(open).join().expect("it does not panic"));
    Ok(match outcome.map_err(Error::os("act as another user"))? {
        Err(error) if code(&error) == ERROR_ACCESS_DENIED => {
            (true, "a stream's pipe is closed to other users".into())
        }
        Err(error) => return Err(Error::os("open a pipe")(error)),
        Ok(_) => (false, "this system lets other users open a stream's pipe".into()),
    })
}

fn as_another_user<T>(user: &User, action: impl FnOnce() -> T) -> io::Result<T> {
    let (mut own, mut other) = (null_mut(), null_mut());
    let access = TOKEN_DUPLICATE | TOKEN_IMPERSONATE | TOKEN_QUERY;
    let disabled = SID_AND_ATTRIBUTES { Sid: user.sid, Attributes: 0 };
    // SAFETY: the pointers are valid, the handles are new, and only this thread's rights change.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), access, &mut own))?;
        let _own = opened(own)?;
        checked(CreateRestrictedToken(own, 0, 1, &disabled, 0, null(), 0, null(), &mut other))?;
        checked(ImpersonateLoggedOnUser(opened(other)?.as_raw_handle()))?;
        let outcome = action();
        checked(RevertToSelf()).map(|()| outcome)
    }
}

fn read_only() -> Result<(bool, String)> {
    let (pages, handle) = Pages::create(whole_pages(1), Protection::ReadOnly)?;
    Pages::import(&handle, pages.len(), Protection::ReadOnly)?;
    Ok(match Pages::import(&handle, pages.len(), Protection::Writable) {
        Err(_) => (true, "subscribers cannot map host frames for writing".into()),
        Ok(_) => (false, "this system lets subscribers map host frames for writing".into()),
    })
}

fn timers() -> Result<(bool, String)> {
    let sleep = |_| {
        let start = now();
        wait([], Some(Duration::from_micros(100))).map(|()| now() - start)
    };
    let mut times = (0..15).map(sleep).collect::<Result<Vec<_>>>()?;
    times.sort();
    let usual = times[times.len() / 2];
    let seen = format!("a wait of 0.1 ms lasts {:.1} ms", usual.as_secs_f64() * 1e3);
    Ok(if usual < Duration::from_millis(5) {
        (true, seen)
    } else {
        (false, format!("{seen}, which delays GPU frames; use Windows 10 version 1803 or later"))
    })
}
