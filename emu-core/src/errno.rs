//! The names of the error numbers that verbs give.

macro_rules! errnos {
    ($($name:ident)*) => {
        /// Each name, with its number.
        pub const ERRNOS: &[(&str, i32)] = &[$((stringify!($name), libc::$name)),*];
    };
}

errnos! {
    EACCES EADDRINUSE EADDRNOTAVAIL EAGAIN EBADF EBUSY EEXIST EFAULT EHOSTUNREACH EINTR EINVAL EIO EISCONN EMFILE ENETUNREACH ENODATA ENODEV ENOENT ENOMEM
    ENOSPC ENOSYS ENXIO EOPNOTSUPP EOVERFLOW EPERM ETIMEDOUT
}

/// A number's name, or else the number.
pub fn name(errno: i32) -> String {
    let known = ERRNOS.iter().find(|(_, number)| *number == errno);
    known.map_or_else(|| format!("errno {errno}"), |(name, _)| (*name).to_owned())
}
