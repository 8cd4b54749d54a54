from django.urls import path

from tools_app.files import views

urlpatterns = [path("", views.upload_file), path("<slug:file_id>/", views.delete_file)]
