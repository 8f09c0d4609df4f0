//! ReadRows and SampleRowKeys.

use bytes::Bytes;
use cairn_edge::grpc::{Response, reply_stream};
use futures::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::table;
use crate::proto::data::read_rows_request::RequestStatsView;
use crate::proto::data::read_rows_response::{CellChunk, cell_chunk::RowStatus};
use crate::proto::data::row_range::{EndKey, StartKey};
use crate::proto::data::{
    self, ReadRowsRequest, ReadRowsResponse, RowRange, SampleRowKeysRequest, SampleRowKeysResponse,
};
use crate::proto::{Order, Range, Read, Result, Row};
use crate::range::after;
use crate::{Client, Scan};

/// A value is cut into pieces of this size, and a message ends once it holds as much. Clients take 4 MiB.
const MESSAGE_BYTES: usize = 1 << 20;

fn range(range: RowRange) -> Result<Range> {
    let (first, start) = match range.start_key.unwrap_or(StartKey::StartKeyClosed(Bytes::new())) {
        StartKey::StartKeyClosed(key) => (key.clone(), key),
        StartKey::StartKeyOpen(key) => (key.clone(), after(&key)),
    };
    let (last, end) = match range.end_key.unwrap_or(EndKey::EndKeyOpen(Bytes::new())) {
        EndKey::EndKeyClosed(key) if !key.is_empty() => (key.clone(), after(&key)),
        EndKey::EndKeyOpen(key) | EndKey::EndKeyClosed(key) => (key.clone(), key),
    };
    if !last.is_empty() && last < first {
        return Err(Status::invalid_argument("a range of rows ends before it starts"));
    }
    Ok(Range { start, end })
}

fn messages(rows: Vec<Row>) -> Vec<ReadRowsResponse> {
    let (mut messages, mut bytes) = (Vec::<ReadRowsResponse>::new(), usize::MAX);
    for Row { mut key, cells } in rows {
        for (at, cell) in cells.iter().enumerate() {
            let is_new_column = at == 0
                || (&cells[at - 1].family, &cells[at - 1].qualifier) != (&cell.family, &cell.qualifier);
            let mut chunk = CellChunk {
                row_key: std::mem::take(&mut key),
                family_name: is_new_column.then(|| cell.family.clone()),
                qualifier: is_new_column.then(|| cell.qualifier.to_vec()),
                timestamp_micros: cell.timestamp,
                labels: (!cell.label.is_empty()).then(|| cell.label.clone()).into_iter().collect(),
                ..CellChunk::default()
            };
            let mut rest = cell.value.clone();
            loop {
                chunk.value = rest.split_to(rest.len().min(MESSAGE_BYTES));
                chunk.value_size = if rest.is_empty() { 0 } else { cell.value.len() as i32 };
                chunk.row_status =
                    (rest.is_empty() && at + 1 == cells.len()).then_some(RowStatus::CommitRow(true));
                if bytes >= MESSAGE_BYTES {
                    messages.push(ReadRowsResponse::default());
                    bytes = 0;
                }
                bytes += prost::Message::encoded_len(&chunk) + 8;
                messages
                    .last_mut()
                    .into_iter()
                    .for_each(|message| message.chunks.push(std::mem::take(&mut chunk)));
                if rest.is_empty() {
                    break;
                }
            }
        }
    }
    messages
}

fn statistics(scan: &Scan, (rows, cells): (usize, usize)) -> ReadRowsResponse {
    let read_iteration_stats = Some(data::ReadIterationStats {
        rows_seen_count: scan.seen.0 as i64,
        rows_returned_count: rows as i64,
        cells_seen_count: scan.seen.1 as i64,
        cells_returned_count: cells as i64,
    });
    let view = data::request_stats::StatsView::FullReadStatsView(data::FullReadStatsView {
        read_iteration_stats,
        request_latency_stats: None,
    });
    ReadRowsResponse {
        request_stats: Some(data::RequestStats { stats_view: Some(view) }),
        ..ReadRowsResponse::default()
    }
}

pub async fn read_rows(client: Client, request: ReadRowsRequest) -> Result<Response> {
    let wants_statistics = request.request_stats_view() == RequestStatsView::RequestStatsFull;
    let name = table(&request.table_name, &[&request.authorized_view_name, &request.materialized_view_name])?;
    let rows = request.rows.unwrap_or_default();
    let keys = rows.row_keys.iter().map(|key| Ok(Range::single(key)));
    let mut ranges: Vec<Range> = keys.chain(rows.row_ranges.into_iter().map(range)).collect::<Result<_>>()?;
    ranges.extend(ranges.is_empty().then(Range::default));
    let limit = request
        .rows_limit
        .try_into()
        .map_err(|_| Status::invalid_argument("rows_limit cannot be negative"))?;
    let scan = Scan::new(
        client,
        name,
        Read { ranges, limit, reverse: request.reversed, filter: request.filter, ..Read::default() },
    );
    let pages = stream::try_unfold(Some((scan, (0, 0))), move |state| async move {
        let Some((mut scan, returned)) = state else { return Result::Ok(None) };
        Ok(match scan.page().await? {
            Some(rows) => {
                let returned = (
                    returned.0 + rows.len(),
                    returned.1 + rows.iter().map(|row| row.cells.len()).sum::<usize>(),
                );
                Some((messages(rows), Some((scan, returned))))
            }
            None => wants_statistics.then(|| (vec![statistics(&scan, returned)], None)),
        })
    });
    Ok(reply_stream(pages.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten().boxed()))
}

pub async fn sample_row_keys(client: Client, request: SampleRowKeysRequest) -> Result<Response> {
    let name = table(&request.table_name, &[&request.authorized_view_name, &request.materialized_view_name])?;
    let tablets = client.order(name, Order { locate: true, ..Order::default() }).await?.locations;
    let samples = tablets.into_iter().scan(0, |offset_bytes, tablet| {
        *offset_bytes += tablet.bytes as i64;
        Some(Ok(SampleRowKeysResponse { row_key: tablet.end, offset_bytes: *offset_bytes }))
    });
    Ok(reply_stream(stream::iter(samples)))
}
