use pgevents::PgMessage;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, PgMessage)]
#[pg_message(topic = "orders")]
struct Shipped<T> {
    order_id: T,
}

fn main() {}
