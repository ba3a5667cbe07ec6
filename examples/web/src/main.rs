//! A page of orders that stays current over server-sent events, and resumes where it left off.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, patch, post};
use axum::{Json, Router};
use futures::StreamExt;
use pgevents::{Event, Listener, PgEvent};
use pgevents_examples::{Order, place_order, scratch_shop};
use sqlx::PgPool;

/// The table's rows and then its changes, or just what a returning browser has missed.
async fn events(
    State(listener): State<Listener>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Failure> {
    let mut orders = Order::events(&listener).with_current_rows();
    if let Some(id) = headers.get("last-event-id") {
        orders = orders.after(String::from_utf8_lossy(id.as_bytes()).parse()?);
    }
    let messages = orders.await?.filter_map(async |item| {
        // The stream goes on after an error. After a gap it sends `Reset` and the rows again.
        item.inspect_err(|error| eprintln!("{error}"))
            .ok()
            .map(message)
    });
    Ok(Sse::new(messages).keep_alive(KeepAlive::default()))
}

/// A browser sends the last id that it saw as `Last-Event-ID` when it reconnects.
fn message(event: Event<Order>) -> Result<sse::Event, axum::Error> {
    sse::Event::default()
        .id(event.position().to_string())
        .retry(Duration::from_secs(1))
        .json_data(event)
}

#[derive(serde::Deserialize)]
struct NewOrder {
    item: String,
    cents: i32,
}

async fn place(State(pool): State<PgPool>, Json(order): Json<NewOrder>) -> Result<(), Failure> {
    Ok(place_order(&pool, &order.item, order.cents).await?)
}

async fn advance(State(pool): State<PgPool>, Path(id): Path<i64>) -> Result<(), Failure> {
    let sql = "UPDATE orders SET status = CASE status WHEN 'placed' THEN 'paid'::status ELSE 'shipped' END WHERE id = $1";
    sqlx::query(sql).bind(id).execute(&pool).await?;
    Ok(())
}

async fn remove(State(pool): State<PgPool>, Path(id): Path<i64>) -> Result<(), Failure> {
    sqlx::query("DELETE FROM orders WHERE id = $1")
        .bind(id)
        .execute(&pool)
        .await?;
    Ok(())
}

struct Failure(pgevents::Error);

impl<E: Into<pgevents::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if let pgevents::Error::Invalid { cause, .. } = self.0 {
            return (StatusCode::BAD_REQUEST, cause).into_response();
        }
        eprintln!("{}", self.0);
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (_database, pool) = scratch_shop().await?;
    for (item, cents) in [("Teapot", 2400), ("Mug", 900), ("Kettle", 5900)] {
        place_order(&pool, item, cents).await?;
    }
    let listener = Listener::connect(&pool).await?;

    let app = Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/events", get(events).with_state(listener))
        .route("/orders", post(place))
        .route("/orders/{id}", patch(advance).delete(remove))
        .with_state(pool);
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", socket.local_addr()?);
    tokio::select! {
        served = axum::serve(socket, app) => Ok(served?),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
