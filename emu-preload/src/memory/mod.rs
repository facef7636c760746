//! The C library's calls that take pages away or change their rights. Those may be registered pages.

mod heap;
mod mappings;
