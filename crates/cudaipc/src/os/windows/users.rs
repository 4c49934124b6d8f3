//! Users. Both ends of a stream run as the same one.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;
use std::sync::OnceLock;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    EqualSid, GetKernelObjectSecurity, GetSecurityDescriptorOwner, GetTokenInformation,
    OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::handle::{Handle, checked, opened, wide};
use crate::{Error, Result, printable};

pub(super) const ONE_USER: &str = "on Windows both ends must run as the same user";

/// The process at the other end of a pipe, as the kernel reports it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub pid: u32,
    /// The last number of its user's SID.
    pub uid: u32,
}

impl Credentials {
    /// No pipe connects two users.
    pub(crate) fn is_us_or_root(&self) -> bool {
        true
    }
}

/// Whether a process runs as our user.
pub(crate) fn is_neighbour(_pid: u32, uid: u32) -> bool {
    User::this().is_ok_and(|user| user.uid == uid)
}

pub(crate) fn uid_named(name: &str) -> Result<u32> {
    let name = printable(name);
    Err(Error::Invalid(format!("the user '{name}' cannot be trusted: {ONE_USER}; name none")))
}

pub(crate) fn user(uid: u32) -> String {
    format!("the user whose SID ends in {uid}")
}

/// The user that this process runs as.
pub(super) struct User {
    pub(super) sid: PSID,
    pub(super) uid: u32,
    /// Makes an object that this user owns, and that nobody else may open.
    pub(super) only: SECURITY_ATTRIBUTES,
}

// SAFETY: what its pointers lead to is never changed or freed.
unsafe impl Send for User {}
// SAFETY: as for `Send`.
unsafe impl Sync for User {}

/// Aligned room for a SID, which has at most 68 bytes, with what leads to it.
type Room = [usize; 32];

impl User {
    pub(super) fn this() -> Result<&'static Self> {
        static THIS: OnceLock<User> = OnceLock::new();
        if let Some(user) = THIS.get() {
            return Ok(user);
        }
        let user = Self::look_up().map_err(Error::os("identify this process's user"))?;
        Ok(THIS.get_or_init(|| user))
    }

    fn look_up() -> io::Result<Self> {
        let (mut token, mut text, mut descriptor) = (null_mut(), null_mut(), null_mut());
        let (room, len) = (Box::into_raw(Box::<Room>::default()), size_of::<Room>() as u32);
        // SAFETY: each pointer is valid for what is written through it, and is read only after
        // that has succeeded. The text ends with a NUL, and is freed once it has been copied.
        unsafe {
            checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
            let _token = opened(token)?;
            checked(GetTokenInformation(token, TokenUser, room.cast(), len, &mut 0))?;
            let sid = (*room.cast::<TOKEN_USER>()).User.Sid;
            checked(ConvertSidToStringSidW(sid, &mut text))?;
            let units = (0..).map(|index| *text.add(index)).take_while(|unit| *unit != 0);
            let name = String::from_utf16_lossy(&units.collect::<Vec<_>>());
            LocalFree(text.cast());
            checked(ConvertStringSecurityDescriptorToSecurityDescriptorW(
                wide(format!("O:{name}D:P(A;;GA;;;{name})")).as_ptr(),
                SDDL_REVISION_1,
                &mut descriptor,
                null_mut(),
            ))?;
            let only = SECURITY_ATTRIBUTES {
                nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
                lpSecurityDescriptor: descriptor,
                bInheritHandle: 0,
            };
            let uid = name.rsplit('-').next().and_then(|last| last.parse().ok()).unwrap_or(0);
            Ok(Self { sid, uid, only })
        }
    }

    /// Whether this user made the pipe. Any user can make one of any name that is free.
    pub(super) fn owns(&self, pipe: &Handle) -> Result<bool> {
        let (mut room, mut owner) = (Room::default(), null_mut());
        let (pipe, what) = (pipe.as_raw_handle(), OWNER_SECURITY_INFORMATION);
        let (descriptor, len) = (room.as_mut_ptr().cast(), size_of::<Room>() as u32);
        // SAFETY: at most `len` bytes are written, and the owner points into them.
        unsafe {
            checked(GetKernelObjectSecurity(pipe, what, descriptor, len, &mut 0))
                .and_then(|()| checked(GetSecurityDescriptorOwner(descriptor, &mut owner, &mut 0)))
                .map_err(Error::os("find the owner of a pipe"))?;
            Ok(!owner.is_null() && EqualSid(owner, self.sid) != 0)
        }
    }
}
