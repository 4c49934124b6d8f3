//! Counts the calls that the core makes in this process, and fails one of them.
//!
//! The pretend driver has a hook. System calls go through a seccomp filter to a thread that lets
//! each proceed or answers it with an error, since rustix bypasses the C library.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, mpsc};

use cudaipc_soak::{Result, ensure};

const OUT_OF_MEMORY: i32 = 2;
const UNKNOWN: i32 = 999;

macro_rules! system_calls {
    ($($(#[$only:meta])? $name:ident: $($code:ident)|+,)+) => {
        &[$($(#[$only])? (libc::$name, stringify!($name), &[$(libc::$code),+]),)+]
    };
}

/// The core's system calls, but for those that cannot fail on valid arguments: `close`, `munmap`,
/// futexes, limits, clocks, and reading or writing an eventfd or inotify. The heap is left alone.
const SYSTEM_CALLS: &[(c_long, &str, &[i32])] = system_calls! {
    SYS_socket: EMFILE,
    SYS_bind: ENOMEM,
    SYS_listen: ENOMEM,
    SYS_accept4: EMFILE | EINTR,
    SYS_connect: ENOMEM | EINTR,
    SYS_getsockopt: ENOMEM,
    SYS_shutdown: ENOBUFS,
    SYS_sendto: ENOBUFS | EAGAIN,
    SYS_sendmsg: ETOOMANYREFS | EAGAIN,
    SYS_recvfrom: ENOMEM,
    SYS_recvmsg: ENOMEM,
    SYS_ppoll: ENOMEM,
    SYS_epoll_create1: EMFILE,
    SYS_epoll_ctl: ENOMEM,
    SYS_epoll_pwait: EINTR,
    SYS_eventfd2: EMFILE,
    SYS_inotify_init1: EMFILE,
    SYS_inotify_add_watch: ENOSPC,
    SYS_memfd_create: EMFILE,
    SYS_ftruncate: ENOMEM,
    SYS_fcntl: ENOMEM,
    SYS_mmap: ENOMEM,
    SYS_openat: EMFILE,
    SYS_flock: ENOLCK,
    SYS_fstat: ENOMEM,
    SYS_statx: ENOMEM,
    SYS_fchmod: ENOMEM,
    SYS_fchmodat: ENOMEM,
    SYS_unlinkat: ENOMEM,
    SYS_clone: EAGAIN,
    SYS_clone3: EAGAIN,
    #[cfg(target_arch = "x86_64")]
    SYS_open: EMFILE,
    #[cfg(target_arch = "x86_64")]
    SYS_chmod: ENOMEM,
    #[cfg(target_arch = "x86_64")]
    SYS_unlink: ENOMEM,
};

fn short(name: &str) -> &str {
    name.trim_start_matches("SYS_")
}

/// The codes that a call is to fail with. None of them says that a context has failed for good.
pub fn codes(call: &str) -> &'static [i32] {
    let allocates = ["Create", "Alloc", "Register", "Open", "Import", "Map"];
    match SYSTEM_CALLS.iter().find(|it| short(it.1) == call) {
        Some(it) => it.2,
        None if allocates.iter().any(|word| call.contains(word)) => &[UNKNOWN, OUT_OF_MEMORY],
        None => &[UNKNOWN],
    }
}

/// Whether a message names `code` as its cause.
pub fn is_named(code: i32, message: &str) -> bool {
    message.contains(&format!("({code})")) || message.contains(&format!("(os error {code})"))
}

/// The name of the call to fail, which of those calls it is, and the code.
static FAULT: OnceLock<(String, u64, i32)> = OnceLock::new();
/// It never grows, since the thread whose call is waiting may hold the heap's lock.
static COUNTS: LazyLock<Mutex<Vec<(&str, u64)>>> =
    LazyLock::new(|| Mutex::new(Vec::with_capacity(256)));
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static IS_IN_CORE: AtomicBool = AtomicBool::new(false);

/// Runs the core's code on the main thread. The other calls of that thread are the test's own.
pub fn exposed<T>(work: impl FnOnce() -> T) -> T {
    IS_IN_CORE.store(true, Ordering::SeqCst);
    let outcome = work();
    IS_IN_CORE.store(false, Ordering::SeqCst);
    outcome
}

/// Counts a call, and gives the code that it fails with, or 0.
fn decide(thread: u32, call: &'static str) -> i32 {
    if thread == std::process::id() && !IS_IN_CORE.load(Ordering::SeqCst) {
        return 0;
    }
    let mut counts = COUNTS.lock().unwrap();
    let index = counts.iter().position(|it| it.0 == call).unwrap_or_else(|| {
        counts.push((call, 0));
        counts.len() - 1
    });
    counts[index].1 += 1;
    let fault = FAULT.get().filter(|it| (it.0.as_str(), it.1) == counts[index]);
    fault.inspect(|_| HAS_FAILED.store(true, Ordering::SeqCst)).map_or(0, |it| it.2)
}

pub fn has_failed() -> bool {
    HAS_FAILED.load(Ordering::SeqCst)
}

/// How often each call has been made.
pub fn counts() -> Vec<(&'static str, u64)> {
    COUNTS.lock().unwrap().clone()
}

/// How often a call has been let through.
pub fn successes(call: &str) -> u64 {
    let failures = u64::from(has_failed() && FAULT.wait().0 == call);
    counts().iter().find(|it| it.0 == call).map_or(0, |it| it.1 - failures)
}

/// A function of the pretend driver, with its one argument.
pub fn driver_function<T>(name: &str) -> unsafe extern "C" fn(T) -> c_int {
    // SAFETY: the library is never unloaded, and whoever calls the function answers for `T`.
    *unsafe { cudarc::driver::sys::culib().get(name.as_bytes()) }.expect("it is the pretend driver")
}

/// Starts to count, and has the `nth` call of that name fail.
pub fn start(call: &str, nth: u64, code: i32) -> Result {
    extern "C" fn hook(name: *const c_char) -> c_int {
        // SAFETY: the driver gives a static C string.
        let name = unsafe { CStr::from_ptr(name) }.to_str().expect("it is ASCII");
        // This one only words an error that has happened.
        if name == "cuGetErrorName" {
            return 0;
        }
        decide(rustix::thread::gettid().as_raw_pid() as u32, name)
    }
    FAULT.set((call.into(), nth, code)).expect("a process has one fault");
    LazyLock::force(&COUNTS);
    // SAFETY: that is the hook's type, and it does not call the driver.
    unsafe { driver_function("pretendSetHook")(hook as extern "C" fn(_) -> _) };
    if call.is_empty() || call.starts_with("cu") { Ok(()) } else { watch_system_calls() }
}

/// Filters the calls of this thread, and of all that it starts from now on.
fn watch_system_calls() -> Result {
    let (give, take) = mpsc::channel();
    let is_in_driver = driver_function("pretendIsCalledBy");
    std::thread::spawn(move || take.recv().map(|listener| answer(&listener, is_in_driver)));

    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &(number, ..) in SYSTEM_CALLS {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32));
        steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF));
    }
    steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the program outlives the call.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
    ensure!(listener >= 0, "cannot filter system calls: {}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new.
    Ok(give.send(unsafe { OwnedFd::from_raw_fd(listener as c_int) })?)
}

fn answer(listener: &OwnedFd, is_in_driver: unsafe extern "C" fn(u32) -> c_int) {
    loop {
        // SAFETY: the request is plain numbers, which the kernel wants zeroed and then fills in.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let listener = listener.as_raw_fd();
        // SAFETY: as above.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } != 0 {
            continue;
        }
        let (number, arguments) = (c_long::from(request.data.nr), request.data.args);
        let is_exempt = match number {
            libc::SYS_mmap => arguments[3] as c_int & libc::MAP_SHARED == 0,
            libc::SYS_fcntl => matches!(arguments[1] as c_int, libc::F_GETFD | libc::F_SETFD),
            _ => false,
        };
        let (_, name, _) = SYSTEM_CALLS.iter().find(|it| it.0 == number).expect("it is filtered");
        // SAFETY: it takes a thread's id, and no lock.
        let is_exempt = is_exempt || unsafe { is_in_driver(request.pid) } != 0;
        let code = if is_exempt { 0 } else { decide(request.pid, short(name)) };
        let flags = if code == 0 { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let response = libc::seccomp_notif_resp { id: request.id, val: 0, error: -code, flags };
        // SAFETY: the kernel only reads the response.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
