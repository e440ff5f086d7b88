//! One suite of behaviour, run against every store through the gRPC listener with a clock that the test moves.

mod admin;
mod algorithms;
mod charging;
mod histories;
mod holds;
mod matching;
mod replies;
mod stage;

use self::stage::{Backend, Stage};

/// Makes a test for each store from each `async fn(Backend)` named.
macro_rules! on_every_store {
    ($($case:ident),* $(,)?) => {
        crate::behaviour::on_every_store!(@store memory, Memory, [], $($case)*);
        crate::behaviour::on_every_store!(@store local, Local, [], $($case)*);
        crate::behaviour::on_every_store!(@store valkey, Valkey, [#[ignore = "needs valkey-server"]], $($case)*);
        crate::behaviour::on_every_store!(@store cluster, Cluster, [#[ignore = "needs valkey-server"]], $($case)*);
    };
    (@store $store:ident, $backend:ident, $attributes:tt, $($case:ident)*) => {
        mod $store {
            $(crate::behaviour::on_every_store!(@test $backend, $attributes, $case);)*
        }
    };
    (@test $backend:ident, [$(#[$attribute:meta])*], $case:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $case() {
            super::$case(crate::behaviour::Backend::$backend).await;
        }
    };
}
pub(crate) use on_every_store;
