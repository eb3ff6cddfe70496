// Uploaded images. The server stores none, so the browser does, keyed by the `_upload` parameter.

import { settings } from "./dom.js";

const MAX_STORED_UPLOADS = 10;
const UPLOAD_TTL_MS = 7 * 24 * 60 * 60 * 1000;
const STORE = "uploads";

/** Values are `{id, bytes, preview}`. Used if IndexedDB is blocked or has evicted an upload. */
const sessionUploads = new Map();

const awaitRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function openStore() {
  const opening = indexedDB.open("datasette-colorhist");
  opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id" });
  const database = await awaitRequest(opening);
  const store = database.transaction(STORE, "readwrite").objectStore(STORE);
  // It closes once the transaction has ended.
  database.close();
  // An id starts with its time, so the newest come last.
  const ids = await awaitRequest(store.getAllKeys());
  const isOld = (id, index) => index < ids.length - MAX_STORED_UPLOADS || parseInt(id, 36) < Date.now() - UPLOAD_TTL_MS;
  for (const id of ids.filter(isOld)) store.delete(id);
  return store;
}

/** Validate `file` and store it as an upload. */
export async function createUpload(file) {
  if (file.size > settings.maxUploadBytes) {
    throw new Error(`That picture is past the limit of ${settings.maxUploadBytes / 2 ** 20} MB. Use a smaller one.`);
  }
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. If it is a folder, choose one picture from it.`);
  });
  if (!bytes.byteLength) throw new Error(`${file.name} is empty, or is a folder. Choose one picture.`);
  const id = `${Date.now().toString(36)}-${Math.random().toString(36).slice(2, 6)}`;
  const upload = { id, bytes, preview: null };
  await storeUpload(upload);
  return upload;
}

export async function storeUpload(upload) {
  sessionUploads.set(upload.id, upload);
  await openStore().then((store) => awaitRequest(store.put(upload))).catch(() => {});
}

/** The upload with this id, or null if this browser does not have it. */
export async function loadUpload(id) {
  if (!id) return null;
  if (!sessionUploads.has(id)) {
    const stored = await openStore().then((store) => awaitRequest(store.get(id))).catch(() => null);
    if (stored) sessionUploads.set(id, stored);
  }
  return sessionUploads.get(id) ?? null;
}
